# Internal: the filter's estimate of the object.
float64[3] center
float64 radius
uint32 count
float64 confidence
float64 expected_iou
Array points
Array uncertain_points
Array background_points
uint32[<=2] choice  # the view index and mask index that were just applied, if any
