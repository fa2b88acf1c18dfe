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
  void reduce(const Pass& pass, const Message& message, const Reducer& reducer,
              OutOf<Reducer>* out) const {
    constexpr int kPack = kPackSize<typename Message::Element>;
    if (lane_features<Message>(pass) > 1) {
      reduce_in_packs<kPack>(pass, message, reducer, out);
    } else {
      reduce_in_packs<1>(pass, message, reducer, out);
    }
  }

  template <typename Message, ByHead Reducer>
  void reduce(const Pass& pass, const Message& message, const Reducer& reducer) const {
    constexpr int kPack = lesser(kPackSize<typename Message::Element>, tuning::kHeadPack);
    reduce_in_packs<kPack>(pass, message, reducer, nullptr);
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

  // Finishes the rows that the spans of a reduction have cut.
  template <typename Reducer>
  void join(const Reduce<Reducer>& args) const {
    if (args.spans == 1) return;
    const int64_t width = args.pass.width;
    if (args.bundles() > 0) {
      launch_early(bundle_kernel<Reducer>, Vectorized(args.bundles() * width), stream, args,
                   Divisor(width));
    }
    launch_early(join_kernel<Reducer>, Vectorized(args.spans * width), stream, args,
                 Divisor(width));
  }

 private:
  template <int N, typename Message, typename Reducer>
  void reduce_in_packs(Pass pass, const Message& message, const Reducer& reducer,
                       OutOf<Reducer>* out) const {
    if (pass.entries.offsets.rows == 0) return;
    const auto kernel = reduce_kernel<N, Message, Reducer>;
    const int64_t packs = pass.head_width / N;
    // Lanes that sum together are a power of two, or whole warps.
    const int64_t together = SumsOverHead<Message> ? Groups(packs).lanes() : 1;
    const int64_t room = ceil_div(packs, together) * together;
    const Groups groups(pass.heads * room, most_lanes<N, Message>(pass));
    const Vectorized policy = plan(kernel, groups, pass.entries);
    const Reduce<Reducer> args(pass, reducer, out, workspace);
    launch(kernel, policy, stream, args, message, groups,
           Divisor(SumsOverHead<Message> ? groups.passes : args.spans), Divisor(room * N));
    join(args);
  }

  // Passes run one after another. Where sources are read many times and overflow L2, narrower
  // passes find more of theirs in it. But each reads the weights again, so those must be in order.
  template <int N, typename Message>
  static int most_lanes(const Pass& pass) {
    const Entries& entries = pass.entries;
    const int64_t source_bytes =
        entries.source_count * pass.width * int64_t{sizeof(typename Message::Element)};
    const bool repays_slices =
        source_bytes > tuning::kCachesForSlices * device_limits().l2_bytes &&
        entries.offsets.entries / tuning::kReadsForSlices >= entries.source_count;
    const bool slices_cheaply = N > 1 && IsLean<Message> && HasWeights<Message> &&
                                pass.heads == 1 && entries.ids.data == nullptr &&
                                pass.width / N % tuning::kSliceLanes == 0;
    return repays_slices && slices_cheaply ? tuning::kSliceLanes : kLanes;
  }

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
    const detail::PlacedKernel placed(kernel);
    const int longest = longest_span(placed.device(), placed.limits());
    const int64_t shared = staging_bytes_per_block(longest);
    const int64_t warps =
        placed.fullest({.block = kWalkBlock, .shared_bytes = shared}).grid * kWarpsPerBlock;
    const int64_t length = entries.offsets.rows + entries.offsets.entries;
    const int64_t waves = ceil_div(ceil_div(length, longest) * groups.passes, warps);
    const int64_t spans = greater<int64_t>(waves * warps / groups.passes, 1);
    const int shortest = greater(groups.count() * kRun, tuning::kShortestSpan);
    entries.span_length = greater<int64_t>(ceil_div(length, spans), shortest);
    return Vectorized(entries.spans() * groups.passes * kLanes)
        .block_range(kWalkBlock, kWalkBlock)
        .shared_bytes(shared);
  }
};

}  // namespace torch_ext::ops
