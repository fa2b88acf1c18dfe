// Plans and launches the passes of pass.h, for .cu files.
#pragma once

#include "engine/dot.h"
#include "engine/heads.h"
#include "engine/map.h"
#include "engine/reduce.h"

namespace torch_ext::ops {

struct GpuEngine {
  Workspace& workspace;
  StreamHandle stream;

  // A job has a dtype, and run_as<T>(pass, engine).
  template <typename Job>
  void run(const Job& job, const Pass& pass) const {
    TORCH_EXT_DISPATCH_FLOAT(job.dtype, T, job.template run_as<T>(pass, *this));
  }

  template <typename Message, typename Reducer>
  void reduce(Pass pass, const Message& message, const Reducer& reducer,
              typename Reducer::Out* out) const {
    if (pass.entries.offsets.rows == 0) return;
    constexpr int kPack = kPackSize<typename Message::Element>;
    const int size = lane_features<Message>(pass);
    const auto kernel =
        size > 1 ? reduce_kernel<kPack, Message, Reducer> : reduce_kernel<1, Message, Reducer>;
    const int64_t packs = pass.head_width / size;
    const int64_t room = SumsOverHead<Message> ? int64_t{1} << index_bits(packs) : packs;
    const Groups groups(pass.heads * room);
    const Vectorized policy = plan(kernel, groups, pass.entries);
    const Reduce<Reducer> args(pass, reducer, out, workspace);
    launch(kernel, policy, stream, args, message, groups, Divisor(args.spans),
           Divisor(room * size));
    if (args.spans == 1) return;
    const Divisor width(pass.width);
    if (args.bundles() > 0) {
      launch(bundle_kernel<Reducer>, Vectorized(args.bundles() * pass.width), stream, args, width);
    }
    launch(join_kernel<Reducer>, Vectorized(args.spans * pass.width), stream, args, width);
  }

  template <typename Message, typename T>
  void map(Pass pass, const Message& message, T* out) const {
    const int size = lane_features<Message>(pass);
    const auto kernel = size > 1 ? map_kernel<kPackSize<T>, Message> : map_kernel<1, Message>;
    const Groups groups(pass.width / size);
    const Vectorized policy = plan(kernel, groups, pass.entries);
    launch(kernel, policy, stream, pass, message, out, groups, Divisor(pass.entries.spans()),
           Divisor(pass.head_width));
  }

  template <typename Message, typename T>
  void dot(Pass pass, const Message& message, T* out) const {
    const int size = lane_features<Message>(pass);
    const auto kernel = size > 1 ? dot_kernel<kPackSize<T>, Message> : dot_kernel<1, Message>;
    const int head_bits = index_bits(lesser<int64_t>(pass.head_width / size, kLanes));
    const Groups groups(pass.heads << head_bits);
    const Vectorized policy = plan(kernel, groups, pass.entries);
    launch(kernel, policy, stream, pass, message, out, groups, Divisor(pass.entries.spans()),
           head_bits);
  }

  template <typename Step>
  void for_each_head(const Pass& pass, const Step& step) const {
    const int64_t items = pass.entries.offsets.rows * pass.heads;
    const int lane_bits = index_bits(
        lesser<int64_t>(ceil_div(pass.head_width, tuning::kHeadFeaturesPerLane), kLanes));
    launch(head_kernel<Step>, Tiles<1>::policy(items << lane_bits), stream, step, items,
           Divisor(pass.heads), static_cast<int>(pass.head_width), lane_bits);
  }

 private:
  // A 16-byte pack if every head is whole aligned packs, and otherwise one.
  template <typename Message>
  static int lane_features(const Pass& pass) {
    constexpr int kPack = kPackSize<typename Message::Element>;
    return pass.is_aligned && pass.head_width % kPack == 0 ? kPack : 1;
  }

  // Sets the span length, and gives a warp to each pass of each span.
  //
  // Spans are as long as can be, since each is a search and a cut, and then shortened to fill whole
  // waves of the kernel's warps: in a last wave that is not full, SMs idle for the time of a span.
  static Vectorized plan(Kernel kernel, const Groups& groups, Entries& entries) {
    const int64_t warps =
        detail::PlacedKernel(kernel).fullest({.block = kWalkBlock}).grid * kWarpsPerBlock;
    const int64_t length = entries.offsets.rows + entries.offsets.entries;
    const int64_t waves = ceil_div(ceil_div(length, kLongestSpan) * groups.passes, warps);
    const int64_t spans = greater<int64_t>(waves * warps / groups.passes, 1);
    const int shortest = greater(groups.count() * kRun, tuning::kShortestSpan);
    entries.span_length = greater<int64_t>(ceil_div(length, spans), shortest);
    return Vectorized(entries.spans() * groups.passes * kLanes).block_range(kWalkBlock, kWalkBlock);
  }
};

}  // namespace torch_ext::ops
