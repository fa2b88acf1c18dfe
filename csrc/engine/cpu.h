// The passes of pass.h on a CPU: the same spans, one at a time on each thread.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/parallel.h"
#include "core/simd.h"
#include "engine/cpu_dot.h"
#include "engine/cpu_reduce.h"

namespace torch_ext::ops::cpu {

struct Engine {
  Workspace& workspace;

  // A job has a dtype, and run_as<T>(pass, engine).
  template <typename Job>
  void run(const Job& job, const Pass& pass) const {
    TORCH_EXT_DISPATCH_FLOAT(job.dtype, T, job.template run_as<T>(pass, *this));
  }

  template <typename Message, typename Reducer>
  void reduce(Pass pass, const Message& message, const Reducer& reducer,
              OutOf<Reducer>* out = nullptr) const {
    if (pass.entries.offsets.rows == 0) return;
    plan<Message>(pass);
    const Reduce<Reducer> args(pass, reducer, out, workspace);
    for_each_span(pass, [&](int64_t span) { reduce_span(args, message, span); });
    join(args);
    if constexpr (Emits<Message>) {
      if (message.per_entry != nullptr) zero_strays(pass.entries, pass.width, message.per_entry);
    }
    if constexpr (EmitsHead<Message>) {
      if (message.per_head != nullptr) zero_strays(pass.entries, pass.heads, message.per_head);
    }
  }

  template <typename Message, typename T>
  void map(Pass pass, const Message& message, T* out) const {
    plan<Message>(pass);
    for_each_span(pass, [&](int64_t span) {
      const Reader<Message> reader(message, pass);
      const auto write = [&reader, out](const Entry<T>& entry) {
        entry.store(out, reader.message.terms(entry, reader.message.load(entry)));
      };
      if (pass.width == 1) {
        reader.template for_each_in_span<Rows::kOneFeature>(span, write);
      } else if (pass.heads == 1) {
        reader.template for_each_in_span<Rows::kOneHead>(span, write);
      } else {
        reader.template for_each_in_span<Rows::kAny>(span, write);
      }
    });
    zero_strays(pass.entries, pass.width, out);
  }

  template <typename Message, typename T>
  void dot(Pass pass, const Message& message, T* out) const {
    plan<Message>(pass);
    for_each_span(pass, [&](int64_t span) { dot_span(message, pass, span, out); });
    zero_strays(pass.entries, pass.heads, out);
  }

  template <typename Step>
  void for_each_head(const Pass& pass, const Step& step) const {
    const WholeHead lanes{static_cast<int>(pass.head_width)};
    parallel_for(pass.entries.offsets.rows, ceil_div(kStreamingGrain, pass.width),
                 [&](int64_t begin, int64_t end) {
                   with_wide_vectors([&, own = step] {
                     for (int64_t row = begin; row < end; ++row) {
                       for (int64_t head = 0; head < pass.heads; ++head)
                         own(row * pass.heads + head, head, lanes);
                     }
                   });
                 });
  }

  // The next three are for a kernel that goes through its spans in its own way.

  template <typename Run>
  static void for_each_span(const Pass& pass, const Run& run) {
    parallel_for(pass.entries.spans(), 1, [&](int64_t begin, int64_t end) {
      with_wide_vectors([&] {
        for (int64_t span = begin; span < end; ++span) run(span);
      });
    });
  }

  template <typename Reducer>
  static void join(const Reduce<Reducer>& args) {
    for_each_feature(args.bundles(), args.pass.width,
                     [&](int64_t bundle, int64_t feature) { args.merge_bundle(bundle, feature); });
    for_each_feature(args.spans, args.pass.width,
                     [&](int64_t span, int64_t feature) { args.join_cut_row(span, feature); });
  }

  template <typename T>
  static void zero_strays(const Entries& entries, int64_t width, T* out) {
    for (int64_t i = 0, count = entries.stray_count(); i < count; ++i) {
      std::fill_n(out + entries.id(entries.stray(i)) * width, width, static_cast<T>(0.0F));
    }
  }

 private:
  template <typename Message>
  static void plan(Pass& pass) {
    const int64_t row_bytes = pass.width * int64_t{sizeof(typename Message::Element)};
    pass.entries.span_length = std::clamp(tuning::kCpuSpanBytes / row_bytes,
                                          tuning::kCpuShortestSpan, tuning::kCpuLongestSpan);
  }

  template <typename Run>
  static void for_each_feature(int64_t count, int64_t width, const Run& run) {
    parallel_for(count, ceil_div(tuning::kCpuJoinGrain, width), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        for (int64_t feature = 0; feature < width; ++feature) run(i, feature);
      }
    });
  }
};

}  // namespace torch_ext::ops::cpu
