string name
geometry_msgs/Pose[] poses  # optical frames of the views that it flew to, in the scene's frame
string stopped              # why it stopped early; empty if it did not
