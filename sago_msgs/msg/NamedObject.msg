string name
string frame_id                 # its TF frame
uint32 gaussians
ObjectShape shape               # in the frame of `pose`
geometry_msgs/PoseStamped pose  # of its rigid frame, in `attached_to` or else in the scene's frame
string attached_to              # the TF frame that it is attached to, if any
float32 confidence              # of the result that it was kept from
uint64 revision                 # increases with every change of this object; never zero
