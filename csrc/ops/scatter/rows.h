// The ops on whole rows, of which the functions of torch_ext.scatter are made. They take a 1-D
// index, and its groups if the caller has them.
#pragma once

#include <tuple>

#include "binding/pattern.h"

namespace torch_ext::ops {

// Whether rows of this kind are scattered without groups. If their sizes are traced, it guesses.
bool is_for_atomics(const at::Tensor& rows, const at::Tensor& index, const c10::SymInt& size);

at::Tensor call_scatter_sum(const at::Tensor& src, const at::Tensor& index, const c10::SymInt& size,
                            const Pattern& groups = {});
at::Tensor call_gather_rows(const at::Tensor& src, const at::Tensor& index,
                            const Pattern& groups = {});
at::Tensor call_scatter_softmax(const at::Tensor& src, const at::Tensor& index,
                                const c10::SymInt& size, const Pattern& groups);

// With the positions, which are the number of entries where there is none.
std::tuple<at::Tensor, at::Tensor> call_scatter_extreme(const at::Tensor& src,
                                                        const at::Tensor& index,
                                                        const c10::SymInt& size, bool of_min,
                                                        const Pattern& groups);

// It has no derivative.
at::Tensor call_scatter_product(const at::Tensor& src, const at::Tensor& index,
                                const c10::SymInt& size);

}  // namespace torch_ext::ops
