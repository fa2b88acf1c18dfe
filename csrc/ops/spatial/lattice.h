// How one system's space is cut into bins, so that a point's pairs are all in the bins around its
// own. It is all in float64, whatever the positions are.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/spatial/points.h"

namespace torch_ext::ops {

template <typename T>
struct Triple {
  T at[3];

  TORCH_EXT_HOST_DEVICE T& operator[](int axis) { return at[axis]; }
  TORCH_EXT_HOST_DEVICE const T& operator[](int axis) const { return at[axis]; }
};

using Vector = Triple<double>;
// A number of cells along each lattice vector.
using Image = Triple<int32_t>;
// Along an axis that is not periodic, bins go on for ever, and their numbers wrap around.
using Bin = Triple<uint32_t>;

template <typename T>
TORCH_EXT_HOST_DEVICE Vector vector_at(const T* three) {
  return {{three[0], three[1], three[2]}};
}

TORCH_EXT_HOST_DEVICE inline double dot(const Vector& a, const Vector& b) {
  return multiply_add(a[2], b[2], multiply_add(a[1], b[1], a[0] * b[0]));
}

TORCH_EXT_HOST_DEVICE inline Vector cross(const Vector& a, const Vector& b) {
  return {{a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]}};
}

// factor * a + b
TORCH_EXT_HOST_DEVICE inline Vector scaled(double factor, const Vector& a, const Vector& b = {}) {
  return {{multiply_add(factor, a[0], b[0]), multiply_add(factor, a[1], b[1]),
           multiply_add(factor, a[2], b[2])}};
}

TORCH_EXT_HOST_DEVICE inline double length(const Vector& a) { return std::sqrt(dot(a, a)); }

// Gram-Schmidt.
struct OrthonormalBasis {
  Vector units[3] = {};
  int size = 0;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Vector outside(Vector vector) const {
    for (int i = 0; i < size; ++i) vector = scaled(-dot(vector, units[i]), units[i], vector);
    return vector;
  }

  // False if the vector is in the span already.
  TORCH_EXT_HOST_DEVICE bool add(const Vector& vector) {
    const Vector rest = outside(vector);
    units[size++] = scaled(1 / length(rest), rest);
    return length(rest) > 1e-10 * length(vector);
  }

  // One more unit vector, from the Cartesian axis that lies most outside the span.
  TORCH_EXT_HOST_DEVICE Vector extend() {
    Vector best{};
    for (int axis = 0; axis < 3; ++axis) {
      Vector unit{};
      unit[axis] = 1;
      if (length(outside(unit)) > length(outside(best))) best = unit;
    }
    add(best);
    return units[size - 1];
  }
};

// Where a position is, once it has been moved into the cell.
struct Location {
  Bin bin;
  Image wraps;  // the cells that it was moved back by
};

struct Lattice {
  static constexpr double kMostReach = 1023;
  static constexpr double kMostStencil = 0x1p24;
  static constexpr double kMostWraps = 0x1p29;

  // 0 along an axis that is not periodic.
  Triple<Vector> vectors;
  // A position's product with one of these is in cells, or in bins where the axis is not periodic.
  Triple<Vector> reciprocal;
  // In a cell. 0 along an axis that is not periodic.
  Triple<int32_t> bins;
  // The stencil goes this many bins each way: 1, unless the cell is thinner than the cutoff.
  Triple<int32_t> reach;

  // Of the cell's vectors, it reads only the periodic ones.
  TORCH_EXT_HOST_DEVICE static Lattice of(Triple<Vector> cell, const Triple<bool>& is_periodic,
                                          double cutoff, const Faults& faults, int64_t number) {
    Lattice lattice{};
    OrthonormalBasis basis;
    for (int axis = 0; axis < 3; ++axis) {
      if (!is_periodic[axis]) continue;
      lattice.vectors[axis] = cell[axis];
      faults.expect(is_finite(dot(cell[axis], cell[axis])), Fault::kCellNotFinite, number);
      faults.expect(basis.add(cell[axis]), Fault::kCellSingular, number);
    }
    for (int axis = 0; axis < 3; ++axis) {
      if (!is_periodic[axis]) cell[axis] = basis.extend();
    }
    // A little wider than the cutoff, so that rounding puts no pair two bins apart.
    const double width = cutoff > 0 ? cutoff * (1 + 1e-5) : 1;
    const double volume = dot(cell[0], cross(cell[1], cell[2]));
    double stencil = 1;
    for (int axis = 0; axis < 3; ++axis) {
      const Vector normal = scaled(1 / volume, cross(cell[(axis + 1) % 3], cell[(axis + 2) % 3]));
      const double cells_per_width = length(normal) * width;
      const double reach = is_periodic[axis] ? greater(std::ceil(cells_per_width), 1.0) : 1;
      stencil *= 2 * reach + 1;
      if (!faults.expect(reach <= kMostReach && stencil <= kMostStencil, Fault::kTooManyImages,
                         number)) {
        break;
      }
      lattice.reach[axis] = static_cast<int32_t>(reach);
      lattice.reciprocal[axis] = is_periodic[axis] ? normal : scaled(1 / width, normal);
      if (is_periodic[axis]) {
        lattice.bins[axis] =
            static_cast<int32_t>(lesser(greater(1 / cells_per_width, 1.0), 0x1p30));
      }
    }
    return lattice;
  }

  // image @ cell
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Vector offset_of(const Image& image) const {
    return scaled(image[2], vectors[2], scaled(image[1], vectors[1], scaled(image[0], vectors[0])));
  }

  // False if it is too far from the cell for its shifts to fit int32.
  TORCH_EXT_HOST_DEVICE bool locate(const Vector& position, Location& location) const {
    TORCH_EXT_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const double coordinate = dot(position, reciprocal[axis]);
      const double whole = std::floor(coordinate);
      if (bins[axis] == 0) {
        const auto bin = static_cast<int64_t>(lesser(0x1p62, greater(-0x1p62, whole)));
        location.bin[axis] = static_cast<uint32_t>(bin);
        location.wraps[axis] = 0;
      } else if (std::fabs(whole) <= kMostWraps) {
        const auto bin = static_cast<int32_t>((coordinate - whole) * bins[axis]);
        location.bin[axis] = lesser(bin, bins[axis] - 1);
        location.wraps[axis] = static_cast<int32_t>(whole);
      } else {
        return false;
      }
    }
    return true;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int32_t stencil_size() const {
    return (2 * reach[0] + 1) * (2 * reach[1] + 1) * (2 * reach[2] + 1);
  }

  struct Nearby {
    Bin bin;
    Image image;
  };

  // One of the stencil's bins around `home`, as a bin of the cell and an image of the cell.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Nearby nearby(const Bin& home, uint32_t which) const {
    Nearby nearby{};
    TORCH_EXT_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const uint32_t side = 2 * reach[axis] + 1;
      // The usual side, by which a division is cheap.
      const uint32_t rest = side == 3 ? which / 3 : which / side;
      const int32_t step = static_cast<int32_t>(which - rest * side) - reach[axis];
      which = rest;
      const uint32_t bin = home[axis] + step;
      if (bins[axis] == 1) {
        nearby.image[axis] = step;
      } else if (bins[axis] > 1 && bin >= static_cast<uint32_t>(bins[axis])) {
        nearby.image[axis] = step < 0 ? -1 : 1;
      }
      nearby.bin[axis] = bin - nearby.image[axis] * bins[axis];
    }
    return nearby;
  }
};

}  // namespace torch_ext::ops
