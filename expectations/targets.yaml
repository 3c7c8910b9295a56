# A Great Expectations suite over label files: target_present, target_readable, target_aligned,
# target_objects (structures or boxes), target_share (of a mask's pixels) and target_faults (boxes
# that were dropped or cut). An expectation applies where the problem's kind has its column.
expectations:
  - type: expect_column_sum_to_be_between
    kwargs: { column: target_present, min_value: 20 }
    description: Enough rows have a target to split three ways. The others are left out and counted.
  - type: expect_column_values_to_be_in_set
    kwargs: { column: target_readable, value_set: [true], mostly: 0.95 }
    description: At least 95% of label files can be read.
  - type: expect_column_values_to_be_between
    kwargs: { column: target_share, max_value: 0.99, mostly: 0.8 }
    description: At least 80% of masks leave some background.
  - type: expect_column_values_to_be_between
    kwargs: { column: target_faults, max_value: 0, mostly: 0.8 }
    description: In at least 80% of images, no box is empty or out of frame.
