# Internal: the goal and the scene that a call belongs to. Calls use the scene file's coordinates.
string goal_id
uint64 revision
string frame_id
float64[16] placement  # row-major, from the scene file into that frame
