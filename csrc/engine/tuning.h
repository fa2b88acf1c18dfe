// Every number that the balanced passes are tuned by. The GPU's were chosen on an H100, by the
// segment, softmax, spmm and sddmm benchmarks. Those marked * move the cuts, and so the low bits.
#pragma once

#include <cstddef>
#include <cstdint>

namespace torch_ext::ops::tuning {

// clang-format off

// On a GPU
inline constexpr int kRun            =    8;  // * entries whose loads a lane has in flight
inline constexpr int kWarpsPerBlock  =    4;  // * each has its own tile and marks in shared memory
inline constexpr int kLongestSpan    = 2048;  // * two bytes of marks for each step
inline constexpr int kLeastRoom      =  512;  // * for marks, even at the cost of a block. Not timed
inline constexpr int kEnoughBlocksPerSm = 6;  // * spans are not shortened to fit more
inline constexpr int kShortestSpan   =   64;  // * a span costs a search and a cut
inline constexpr int kHeadFeaturesPerLane = 4;  // * in the steps on rows alone
inline constexpr int kSliceLanes     =   16;  // * in a pass of a weighted sum. 8 is slower on rmat
inline constexpr int kCachesForSlices =   2;  // * times the size of L2 that its sources must pass
inline constexpr int kReadsForSlices =    8;  // * of each source, on average. Not timed
inline constexpr unsigned kStrayBlocks = 256; //   that look for entries in no row

// * Blocks to fit on an SM, which sets the registers that a kernel may have: about as few as it
// takes not to spill. A lean kernel only multiplies and adds.
struct Residency { size_t bytes; int one_feature; int lean_packs; int other_packs; int heavy_packs; };
inline constexpr Residency kResidency[] = {
    {              2,            6,               4,              4,               3},
    {              4,            6,               5,              4,               3},
    {              8,            4,               4,              4,               3},
};

// * Reductions by head, chosen by timing attention on an H200. A lane has this many features,
// or 16 bytes of them. With 8 in half precision, two entries would share a warp of 128 features.
inline constexpr int kHeadPack = 4;

// * The lengths of a run inside a row and across rows, by a message's kPacksPerEntry. Longer ones
// spill registers. Prefetching the next run saves a tenth, but costs up to 40% where all the warps'
// runs together no longer fit L2. Three blocks on an SM were slower, and so were five.
struct ByHead { int long_run; int short_run; bool prefetches; };
inline constexpr ByHead kByHead[][2] = {
    // 2 bytes      4 or 8
    {{8, 4, true},  {8, 4, true}},   // 1 pack
    {{8, 4, true},  {4, 4, false}},  // 2
    {{4, 4, true},  {4, 4, false}},  // 3
    {{4, 2, false}, {4, 2, false}},  // 4
};
inline constexpr int kByHeadBlocksPerSm = 4;

// Joining cut rows, on both
inline constexpr int64_t kBundle     =   64;  // * spans whose tails are merged in advance
inline constexpr int64_t kMostUnbundled = 512;  // * spans so few that bundles do not repay a launch
inline constexpr int kJoinBatch      =   16;  //   states whose loads are under way at once

// On a CPU
inline constexpr int64_t kCpuSpanBytes    = 1 << 18;  // * of features, to stay in L2
inline constexpr int64_t kCpuShortestSpan =     256;  // *
inline constexpr int64_t kCpuLongestSpan  =    4096;  // *
inline constexpr int64_t kCpuJoinGrain    =    1024;  //   features that are worth a second thread
inline constexpr int64_t kCpuAhead        =       8;  //   entries from a prefetch to its load
inline constexpr int64_t kCpuLinesAhead   =       8;  //   of a row; the hardware fetches the rest
inline constexpr int     kCpuStripBytes   =     256;  //   of sums: half of AVX2's registers
inline constexpr int     kCpuStripAhead   =      16;  //   as kCpuAhead, for that shorter loop
inline constexpr int64_t kCpuCachedCells  = 1 << 18;  //   of an operand that needs no prefetches
inline constexpr int64_t kCpuTileScores   = 1 << 14;  // * in a span of a softmax
inline constexpr int64_t kCpuWidestTile   =     128;  // * past it, spans would cut most rows

// clang-format on

template <typename T, int N>
constexpr int blocks_per_sm(bool is_lean, bool is_heavy = false) {
  for (const Residency& row : kResidency) {
    if (row.bytes != sizeof(T)) continue;
    if (N == 1) return row.one_feature;
    return is_lean ? row.lean_packs : is_heavy ? row.heavy_packs : row.other_packs;
  }
  return 1;
}

template <typename Message>
constexpr ByHead by_head() {
  return kByHead[Message::kPacksPerEntry - 1][sizeof(typename Message::Element) > 2 ? 1 : 0];
}

}  // namespace torch_ext::ops::tuning
