std_msgs/Header header      # any frame; empty: the scene's
geometry_msgs/Pose pose     # of its center
geometry_msgs/Vector3 size  # zero: no box
