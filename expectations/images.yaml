# A Great Expectations suite over what was measured in each image: image_readable, image_slices,
# image_rows, image_columns, image_channels, image_spacing (mm), image_modality, image_brightness,
# image_contrast, image_sharpness and image_lettering. Where there are no images, it is skipped.
expectations:
  - type: expect_column_values_to_be_in_set
    kwargs: { column: image_readable, value_set: [true], mostly: 0.95 }
    description: At least 95% of images exist and decode. The others are left out and counted.

  - type: expect_column_values_to_be_between
    kwargs: { column: image_rows, min_value: 16 }
    description: Every image is at least 16 pixels high.

  - type: expect_column_values_to_be_between
    kwargs: { column: image_columns, min_value: 16 }
    description: Every image is at least 16 pixels wide.

  - type: expect_column_values_to_be_between
    kwargs: { column: image_contrast, min_value: 0.002, mostly: 0.95 }
    description: At least 95% of images are not blank.
