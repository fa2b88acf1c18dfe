// The passes of kernel.h on tensors, for the families that are built on them. Each fills `out`,
// which is contiguous, and does nothing on Meta.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

#include "binding/checks.h"
#include "ops/balanced/kernel.h"

namespace torch_ext::ops {

// Entries, before they are handed over. An optional tensor may be undefined.
struct EntryTensors {
  at::Tensor indptr;
  c10::SymInt count;
  at::Tensor sources;
  at::Tensor ids;
  at::Tensor winners;
  bool winners_by_source = false;
};

// "sum", "mean", "max" or "min".
Reduction parse_reduction(const OpChecks& check, std::string_view name);

// An uninitialised tensor of this many rows, each shaped like one of `like`.
at::Tensor empty_rows(const c10::SymInt& rows, const at::Tensor& like, at::ScalarType dtype);

void reduce_rows(const OpChecks& check, const EntryTensors& entries, Reduction reduction,
                 const at::Tensor& x, const at::Tensor& weights, const at::Tensor& out);

void map_entries(const OpChecks& check, const EntryTensors& entries, MapArgs::Combine combine,
                 const at::Tensor& by_row, const at::Tensor& by_source, const at::Tensor& out);

void dot_entries(const OpChecks& check, const EntryTensors& entries, const at::Tensor& a,
                 const at::Tensor& b, const at::Tensor& out);

}  // namespace torch_ext::ops
