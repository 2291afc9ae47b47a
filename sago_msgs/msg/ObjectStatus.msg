# What a depth image shows of a kept object.
string PRESENT=present
string MOVED=moved
string MISSING=missing
string NOT_VISIBLE=not_visible  # out of view, occluded or attached

string name
string state
geometry_msgs/PoseStamped pose  # where it was found if MOVED; otherwise as in NamedObject
float32 score                   # from 0 to 1: how well the depth agrees with it at that pose
uint64 revision                 # of the object, after any applied move
