// The host/device helpers, on the host. Runs under AddressSanitizer and UBSan.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "checks.h"
#include "ops/fill/lines.h"
#include "ops/lookup/kernel.h"
#include "ops/scatter/buckets.h"
#include "ops/search/index.h"
#include "ops/search/queries.h"
#include "torch_ext/kernel/bisect.h"
#include "torch_ext/kernel/csr.h"
#include "torch_ext/kernel/expect.h"
#include "torch_ext/launch/known_devices.h"

namespace torch_ext {
namespace {

template <typename Half>
Half from_bits(int bits) {
  return bit_cast<Half>(static_cast<uint16_t>(bits));
}

// Every value survives a round trip, and every point between two goes to the nearer or the even.
template <typename Half>
void check_rounding(int infinity_bits) {
  for (int bits = 0; bits < infinity_bits; ++bits) {
    const double value = from_bits<Half>(bits);
    const bool is_last = bits + 1 == infinity_bits;
    const double gap =
        is_last ? value - from_bits<Half>(bits - 1) : from_bits<Half>(bits + 1) - value;
    const auto middle = static_cast<float>(value + gap / 2);
    ASSERT_EQ(Half(static_cast<float>(-value)).bits, bits | 0x8000);
    ASSERT_EQ(Half(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(from_bits<Half>(infinity_bits), INFINITY);
  EXPECT_EQ(Half(INFINITY).bits, infinity_bits);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(bit_cast<float>(0xFF800001)))));
}

TEST(Half, RoundsToNearestEven) {
  check_rounding<Float16>(0x7C00);
  check_rounding<BFloat16>(0x7F80);
  EXPECT_EQ(from_bits<Float16>(1), 0x1p-24F);
  EXPECT_EQ(from_bits<Float16>(0x7BFF), 65504.0F);
  EXPECT_EQ(from_bits<BFloat16>(0xC040), -3.0F);
}

TEST(Dispatch, GoesByDtypeAndNotByWidth) {
  const auto is_bfloat16 = [](const char* name) {
    TORCH_EXT_DISPATCH_FLOAT(parse_dtype(name), T, return std::is_same_v<T, BFloat16>);
  };
  EXPECT_TRUE(is_bfloat16("bfloat16"));
  EXPECT_FALSE(is_bfloat16("float16"));
  EXPECT_ERROR(is_bfloat16("int16"), "expected a float dtype, got int16");
  EXPECT_ERROR(is_bfloat16("complex64"), "unsupported dtype complex64");
  for (int i = 0; i <= static_cast<int>(DType::kFloat64); ++i) {
    const auto dtype = static_cast<DType>(i);
    TORCH_EXT_DISPATCH_ANY(dtype, T, EXPECT_EQ(dtype_size(dtype), int{sizeof(T)}));
  }
}

TEST(Search, KeyAndIndexTypesAreSeparate) {
  std::vector<uint8_t> bytes(1000, 5);
  bytes.back() = 7;
  EXPECT_EQ(binary_search(bytes.data(), 1000, uint8_t{7}), 999);
  EXPECT_EQ(binary_search(bytes.data(), 1000, uint8_t{1}), 1000);
  const std::vector<int64_t> wide(255, int64_t{1} << 40);
  EXPECT_EQ(upper_bound(wide.data(), uint8_t{255}, wide[0]), 255);
  EXPECT_EQ(lower_bound(wide.data(), 0, wide[0]), 0);
}

TEST(Search, NanSortsLast) {
  const float keys[] = {2, 5, 5, NAN, NAN};
  EXPECT_EQ(lower_bound(keys, 5, 5.0F), 1);
  EXPECT_EQ(upper_bound(keys, 5, 5.0F), 3);
  EXPECT_EQ(upper_bound(keys, 5, INFINITY), 3);
  EXPECT_EQ(lower_bound(keys, 5, NAN), 3);
  EXPECT_EQ(upper_bound(keys, 5, NAN), 5);
  EXPECT_EQ(binary_search(keys, 5, NAN), 5);
  const Float16 halves[] = {Float16(-1.0F), Float16(2.0F), Float16(NAN)};
  EXPECT_EQ(binary_search(halves, 3, Float16(2.0F)), 1);
}

TEST(PackedSpan, ReachesEachElementOnce) {
  for (int start = 0; start < 9; ++start) {
    for (int count = 0; count < 40; ++count) {
      std::vector<int16_t> visits(start + count);
      const PackedSpan<int16_t> span(visits.data() + start, count);
      for (int64_t i = 0; i < span.loose_count(); ++i) ++*span.loose(i);
      for (int64_t i = 0; i < span.pack_count(); ++i) {
        ASSERT_EQ(elements_until_aligned(span.pack(i)), 0);
        std::for_each_n(span.pack(i), kPackSize<int16_t>, [](int16_t& visit) { ++visit; });
      }
      ASSERT_EQ(std::count(visits.begin() + start, visits.end(), 1), count);
    }
  }
}

TEST(Fill, LinesMayStartAtAnyAddress) {
  for (const bool past_caches : {false, true}) {
    std::vector<uint8_t> bytes(200);
    ops::cpu::fill_lines(bytes.data() + 1, 3, ~uint64_t{0}, past_caches);
    EXPECT_EQ(std::count(bytes.begin(), bytes.end(), 0xFF), 3 * ops::cpu::kLineBytes);
  }
}

TEST(HashIndex, LeavesOutEntriesInNoRow) {
  const int indptr[] = {1, 2, 3};
  const int row[] = {0, 0, 1, 0};
  const int col[] = {4, 4, 5, 9};
  alignas(kPackBytes) uint64_t slots[4 * ops::HashIndex::kSlots];
  std::ranges::fill(slots, ops::HashIndex::kEmpty);
  const ops::HashIndex hash{slots, 4, 2, 10};
  const ops::InsertArgs args{{indptr}, {row}, {col}, {}, 4, hash, slots};
  for (int64_t i = 0; i < args.count; ++i) args.insert(i);
  EXPECT_EQ(hash.find(hash.place(0, 4)), 1);
  EXPECT_EQ(hash.find(hash.place(1, 5)), 2);
  EXPECT_EQ(hash.find(hash.place(0, 9)), kAbsent);
}

TEST(Expect, ThrowsOnTheHost) {
  const int row = -3;
  EXPECT_ERROR(TORCH_EXT_EXPECT(row >= 0, "row %lld of %lld", row, 5), "row -3 of 5");
}

class Random : public testing::Test {
 protected:
  std::vector<int> numbers(size_t count, int below) {
    std::vector<int> result(count);
    for (int& number : result) number = static_cast<int>(random_() % below);
    return result;
  }

 private:
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): repeatable
};

TEST_F(Random, CsrViewFindsTheFirstMatch) {
  for (int trial = 0; trial < 2000; ++trial) {
    const bool sorted = trial % 2 == 0;
    const int64_t indptr[] = {0, trial % 11, trial % 11 + trial % 301};
    std::vector<int> indices = numbers(indptr[2], 100);
    const auto row = indices.begin() + indptr[1];
    if (sorted) std::sort(row, indices.end());
    const CsrView<int64_t, int> matrix{indptr, indices.data(), indptr[2], sorted};
    for (int col = -1; col <= 100; ++col) {
      const auto first = std::find(row, indices.end(), col);
      ASSERT_EQ(matrix.find(1, col), first == indices.end() ? kAbsent : first - indices.begin());
    }
    ASSERT_EQ(matrix.find(1, int64_t{1} << 32), kAbsent);
  }
}

// The CPU ops never aim, so this is where a machine without a GPU tests that.
TEST_F(Random, TheSearchPlanOfAGpuIsRightOnTheHost) {
  const ops::SearchMachine machine{.workers = 2,
                                   .table_bytes = 1024,
                                   .free_slots = 1,
                                   .cache_bytes = 1 << 16,
                                   .tree_queries = 1,
                                   .aims = true};
  for (int trial = 0; trial < 60; ++trial) {
    const int span = trial % 3 == 0 ? 50 : INT32_MAX;
    std::vector<int> keys = numbers(10000 + 7919 * static_cast<size_t>(trial), span);
    if (trial % 3 == 1)
      std::ranges::transform(keys, keys.begin(), [](int key) { return key >> (key % 31); });
    std::ranges::sort(keys);
    std::vector<int> values = numbers(3000, span);
    for (size_t i = 0; i < 2000; ++i) values[i] = keys[i * (keys.size() - 1) / 1999];
    std::vector<int64_t> results(values.size());
    const int* first = keys.data() + trial % 5;
    const ops::SearchArgs args{ops::SearchKind::kLowerBound,
                               first,
                               DType::kInt32,
                               1,
                               std::ssize(keys) - trial % 5,
                               {},
                               values.data(),
                               DType::kInt32,
                               ops::Divisor(3000),
                               results.data(),
                               false};
    const ops::SearchPlan plan = ops::plan_search(args, machine);
    ASSERT_TRUE(plan.aim);

    std::vector<ops::Node<int>> scratch(plan.scratch_size() / ops::kFanOut<int>);
    std::vector<int> table(plan.table.slots());
    const ops::Tree<int> tree(args, plan, scratch.data(), 0);
    for (uint32_t i = 0; i < plan.scratch_size(); ++i) tree.build(i);
    tree.fill_table(table.data(), 0, 1);
    for (int64_t i = 0; i < 3000; i += 4)
      ops::Queries<int, 4, 1>(args, i).answer_by_index(0, tree, table.data());
    for (int64_t i = 0; i < 3000; ++i) {
      const int64_t expected = std::lower_bound(first, first + args.length, values[i]) - first;
      ASSERT_EQ(results[i], expected) << trial;
      ops::Queries<int, 1, 1>(args, i).answer_in_few_rounds();
      ASSERT_EQ(results[i], expected) << trial;
    }
  }
}

void check_buckets(const DeviceLimits& device, int64_t groups, int64_t width) {
  const auto buckets = ops::Buckets::plan(1 << 20, groups, width, device);
  if (!buckets) FAIL() << "no plan for " << groups << " groups";
  EXPECT_LE(buckets->shared_bytes() + 4096, device.shared_per_block_opt_in);
  EXPECT_LE(buckets->places, UINT16_MAX);
  for (uint32_t cell = 0; cell < groups * width; ++cell) {
    const ops::Buckets::Home home = buckets->home_of(cell);
    ASSERT_LT(home.bucket, buckets->size());
    ASSERT_LT(home.place, buckets->places);
    ASSERT_EQ(buckets->cell_at(home), cell);
  }
}

TEST(Buckets, GiveEachCellItsOwnPlaceInSharedMemory) {
  for (DeviceLimits device : {kT4, kA100, kH100}) {
    for (const int64_t groups : {1, 1000, 98'280, (1 << 18) + 1, 575'000}) {
      for (const int64_t width : {1, 2, 3}) check_buckets(device, groups, width);
    }
    EXPECT_FALSE(ops::Buckets::plan(1 << 24, 1 << 24, 1, device));
    EXPECT_FALSE(ops::Buckets::plan(ops::Buckets::kMostTerms + 1, 1000, 1, device));
    for (device.sm_count = 1; device.sm_count <= 8; ++device.sm_count) {
      for (int64_t groups = 800; groups < 40'000; groups += 1800) check_buckets(device, groups, 1);
    }
  }
}

}  // namespace
}  // namespace torch_ext
