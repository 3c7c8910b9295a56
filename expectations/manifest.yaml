# A Great Expectations suite over the manifest, one row per image.
# Use any column of your manifest, or `case`, `patient` and `label` for the ones params.yaml names.
expectations:
  - type: expect_table_row_count_to_be_between
    kwargs: { min_value: 20 }
    description: The manifest has enough rows to split three ways.

  - type: expect_column_values_to_not_be_null
    kwargs: { column: patient }
    description: Every row names its patient.

  - type: expect_column_values_to_be_unique
    kwargs: { column: case }
    description: No image is listed twice.

  - type: expect_column_values_to_not_be_null
    kwargs: { column: label, mostly: 0.8 }
    description: At least 80% of rows have a label. The others are left out and counted.
