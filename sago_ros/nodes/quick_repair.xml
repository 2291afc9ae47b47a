<!-- Fast DDS repairs a lost packet at its next heartbeat, by default three seconds later. -->
<profiles xmlns="http://www.eprosima.com">
  <data_writer profile_name="segmentation_server" is_default_profile="true">
    <times><heartbeat_period><sec>0</sec><nanosec>100000000</nanosec></heartbeat_period></times>
  </data_writer>
</profiles>
