// Chooses how to search, from sizes alone. With enough queries it pays to index each row of keys:
//
//   table    the top level, in shared memory (table.h)
//   levels   in scratch; each has every 8th entry of the one below (4th for 8-byte keys)
//   level 0  the last key of each run
//   keys     head | run | run | ... | run | tail
//
// A node of a level is one 32-byte memory sector. So a cache miss buys three halvings, where in a
// bisection it buys one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "ops/search/args.h"
#include "ops/search/table.h"
#include "torch_ext/kernel/pack.h"

namespace torch_ext::ops {

// Runs start on a multiple of this many bytes; the head is what comes before.
inline constexpr int kRunAlignment = 128;

// With fewer, the top of a row is not read often enough to need an index.
inline constexpr int64_t kTreeQueriesPerRow = 2048;

TORCH_EXT_HOST_DEVICE constexpr int fan_out_bits(int key_bytes) { return key_bytes == 8 ? 2 : 3; }

// What the plan needs to know of a GPU or a CPU.
struct SearchMachine {
  int64_t workers;        // SMs or threads, each of which fills a table of its own
  int64_t table_bytes;    // the most that one may take, a power of two
  int64_t free_slots;     // a table this small costs an otherwise idle worker no time
  int64_t cache_bytes;    // of the last level
  int64_t tree_queries;   // with fewer, building levels costs more than it saves
  bool aims;              // aiming saves loads but branches, which stalls a CPU
  bool presorts = false;  // whether it can; see presort.h
};

enum class SearchMethod : uint8_t { kBisection, kWholeTable, kTree };

struct SearchPlan {
  static constexpr int kMaxDepth = 12;
  // An index answers whole tiles of queries, so it needs this many a row.
  static constexpr int kLargestTile = 128;
  // A warp's queries are close if they lie within this many bytes, so that those of all warps fit
  // L2.
  static constexpr int kCloseBytes = 7 << 10;

  SearchMethod method = SearchMethod::kBisection;
  TableShape table;
  uint32_t run_size = 0;
  uint32_t runs = 0;
  bool aim = false;         // whether a run is searched by aim_in_run,
  uint32_t close_runs = 0;  // unless a warp's queries span no more runs than this
  bool presorts = false;
  int depth = 0;  // levels under the table. At 0 the table is filled straight from the keys.
  uint32_t level_start[kMaxDepth + 2] = {};

  // In keys, for each row.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE uint32_t scratch_size() const {
    return level_start[depth + 1];
  }
};

inline SearchPlan plan_tree(const SearchArgs& args, int64_t table_slots, int64_t run_size,
                            bool aim) {
  const int key_bytes = dtype_size(args.key_dtype);
  const int bits = fan_out_bits(key_bytes);
  const bool same_heads = args.rows == 1 || args.length * key_bytes % kRunAlignment == 0;
  const int64_t longest_head =
      same_heads ? elements_until_aligned(static_cast<const char*>(args.keys), kRunAlignment)
                 : kRunAlignment - 1;

  SearchPlan plan;
  plan.method = SearchMethod::kTree;
  plan.run_size = static_cast<uint32_t>(run_size);
  // The tail is never empty, so that 2^k keys need no table of twice the size.
  plan.runs = static_cast<uint32_t>((args.length - longest_head / key_bytes - 1) / run_size);
  plan.aim = aim;
  plan.close_runs = static_cast<uint32_t>(SearchPlan::kCloseBytes / key_bytes / run_size);
  // Aiming reads a run's bounds from level 0.
  plan.depth = aim ? 1 : 0;
  while ((plan.runs >> (plan.depth * bits)) >= table_slots) ++plan.depth;
  plan.table = TableShape(plan.runs >> (plan.depth * bits));
  for (int level = 0; plan.depth > 0 && level <= plan.depth; ++level) {
    const uint32_t nodes = (plan.runs >> ((level + 1) * bits)) + 1;
    plan.level_start[level + 1] = plan.level_start[level] + (nodes << bits);
  }
  return plan;
}

// Building reads a sector for each run, so a run should serve many queries. Runs have 32-bit ids.
inline int64_t long_run_size(const SearchArgs& args, int64_t table_slots, bool aim) {
  const int64_t most_runs = std::min<int64_t>(args.per_row.value() / (aim ? 16 : 2), 1 << 28);
  // Longer runs take more rounds of aiming, which is repaid if level 0 then fits in L1.
  int64_t run_size = !aim ? 16 : args.length <= 256 * table_slots ? 256 : 128;
  while (args.length / run_size > most_runs) run_size *= 2;
  return run_size;
}

// Presorting costs as much as a cached search. It saves that where the keys overflow the cache, and
// queries are many enough to share their lines.
inline bool repays_presorting(const SearchArgs& args, const SearchMachine& machine) {
  const int64_t key_bytes = args.length * dtype_size(args.key_dtype);
  return machine.presorts && args.rows == 1 && args.value_dtype == args.key_dtype &&
         dtype_size(args.key_dtype) >= 4 && key_bytes > machine.cache_bytes / 4 * 3 &&
         args.queries() >= std::max<int64_t>(key_bytes / 128, 1 << 22);
}

// For searching an index that was built with `plan`, once the queries are known to be presorted.
// Still longer runs then pay, so level 1 serves as level 0. Only 8-byte keys have a fan-out small
// enough for that.
inline SearchPlan plan_once_presorted(SearchPlan plan, int key_bytes) {
  constexpr int64_t kLongestRun = 1024;
  const int bits = fan_out_bits(key_bytes);
  if (plan.depth < 2 || int64_t{plan.run_size} << bits > kLongestRun) return plan;
  plan.run_size <<= bits;
  plan.runs >>= bits;
  plan.close_runs >>= bits;
  --plan.depth;
  std::copy(std::begin(plan.level_start) + 1, std::end(plan.level_start), plan.level_start);
  return plan;
}

inline SearchPlan plan_search(const SearchArgs& args, const SearchMachine& machine) {
  const int64_t per_row = args.per_row.value();
  if (per_row < SearchPlan::kLargestTile || args.length < 2 || args.sorter.data != nullptr)
    return {};

  // A table is worth filling in proportion to the queries that will use it.
  const int64_t per_table = std::min(per_row, args.queries() / machine.workers);
  // It holds keys as they are compared, in 32 bits or more.
  const int64_t most_slots = machine.table_bytes / std::max(dtype_size(args.key_dtype), 4);
  int64_t slots = args.rows <= machine.workers ? machine.free_slots : 1;
  while (slots < 16 * per_table && slots < most_slots) slots *= 2;

  if (args.length <= slots) {
    SearchPlan plan;
    plan.method = SearchMethod::kWholeTable;
    plan.table = TableShape(static_cast<uint32_t>(args.length - 1));
    return plan;
  }
  if (args.queries() < machine.tree_queries || per_row < kTreeQueriesPerRow) return {};
  if (args.length <= 2 * slots) return plan_tree(args, slots, 2, false);

  // A run of one node is the quickest while level 0 is cheap to build and stays in the cache.
  const int key_bytes = dtype_size(args.key_dtype);
  if (args.length < 4 * per_row && args.length * key_bytes <= machine.cache_bytes / 6) {
    return plan_tree(args, slots, 1 << fan_out_bits(key_bytes), false);
  }
  // Presorted queries find their runs in the cache, where another round of aiming costs little.
  constexpr int64_t kPresortedRun = 256;
  const bool presorts = repays_presorting(args, machine);
  const int64_t run_size =
      std::max(long_run_size(args, slots, machine.aims), presorts ? kPresortedRun : 0);
  SearchPlan plan = plan_tree(args, slots, run_size, machine.aims);
  plan.presorts = presorts;
  return plan;
}

}  // namespace torch_ext::ops
