// Turns a scheduler's index into a part of the product. probes/gemm/_tiling.py fills this in.
#pragma once

// Real divisions would keep the tensor cores waiting for hundreds of cycles between tiles.
struct Divisor {
  unsigned value, multiplier, shift;

  __device__ unsigned divide(unsigned n) const { return 1ull * n * multiplier >> shift; }  // n < 2^31
};

// A patch is the tiles of one cluster, and a step is one stage's worth of K.
struct Patch {
  int row, column, split, first_step, end_step;
};

// A line is a row of patches, or a column if `by_columns`. A band is lines that are walked together, so that
// patches in flight share operands in L2. Neighbouring indices lie side by side in neighbouring lines.
struct Tiling {
  int lines, line_length, by_columns, steps;
  Divisor splits, split_patches, band_patches, band_lines, last_band_lines;

  __device__ int count() const { return split_patches.value * splits.value; }

  __device__ Patch patch(unsigned index) const {
    const unsigned split = split_patches.divide(index);
    Patch found = whole_patch(index - split * split_patches.value);
    found.split = split, found.first_step = splits.divide(steps * split);
    found.end_step = splits.divide(steps * (split + 1));
    return found;
  }

  __device__ Patch whole_patch(unsigned place) const {
    const unsigned band = band_patches.divide(place), within = place - band * band_patches.value;
    const bool whole = (band + 1) * band_lines.value <= lines;
    const unsigned walked = whole ? band_lines.divide(within) : last_band_lines.divide(within);
    const int line = band * band_lines.value + within - walked * (whole ? band_lines.value : last_band_lines.value);
    // Every other band runs backwards, and so starts on operands that are still cached.
    const int along = band_lines.value > 1 && band % 2 ? line_length - 1 - walked : walked;
    return {by_columns ? along : line, by_columns ? line : along, 0, 0, steps};
  }
};
