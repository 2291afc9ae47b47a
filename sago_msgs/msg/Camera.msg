# Internal: a camera whose pixel centers are at +0.5.
uint32 width
uint32 height
float64[4] intrinsics        # fx, fy, cx, cy
float64[16] camera_to_world  # row-major
float64[] distortion
bool fisheye
