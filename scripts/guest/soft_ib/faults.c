// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// The files in /sys/class/infiniband/DEVICE through which a case causes faults.
#include "adapter.h"

static struct adapter* adapter_of_sysfs(struct device* device) {
  return container_of(device, struct adapter, ib.dev);
}

// Writing 0 to cable_plugged takes the link down at both ends, and writing 1 lets it train again.
static ssize_t cable_plugged_store(struct device* device, struct device_attribute* attribute,
                                   const char* text, size_t length) {
  bool plugged;
  if (kstrtobool(text, &plugged)) return -EINVAL;
  engine_lock();
  port_set_enabled(&adapter_of_sysfs(device)->port, plugged);
  engine_unlock();
  return length;
}

// max_mtu takes a number of bytes. The subnet manager reads it when the link next comes up.
static ssize_t max_mtu_store(struct device* device, struct device_attribute* attribute,
                             const char* text, size_t length) {
  int bytes;
  if (kstrtoint(text, 10, &bytes) || ib_mtu_enum_to_int(ib_mtu_int_to_enum(bytes)) != bytes) {
    return -EINVAL;
  }
  engine_lock();
  adapter_of_sysfs(device)->port.max_mtu = ib_mtu_int_to_enum(bytes);
  engine_unlock();
  return length;
}

// Writing 1 to degraded makes the adapter report the slowest link that InfiniBand has.
static ssize_t degraded_store(struct device* device, struct device_attribute* attribute,
                              const char* text, size_t length) {
  return kstrtobool(text, &adapter_of_sysfs(device)->port.is_degraded) ? -EINVAL : length;
}

// drop_mads takes "CLASS ATTRIBUTE COUNT", and shows how many are still to be dropped.
static ssize_t drop_mads_store(struct device* device, struct device_attribute* attribute,
                               const char* text, size_t length) {
  struct mad_filter filter;
  if (sscanf(text, "%hhx %hx %u", &filter.class, &filter.attribute, &filter.count) != 3) {
    return -EINVAL;
  }
  engine_lock();
  adapter_of_sysfs(device)->mad_filter = filter;
  engine_unlock();
  return length;
}

static ssize_t drop_mads_show(struct device* device, struct device_attribute* attribute,
                              char* page) {
  return sysfs_emit(page, "%u\n", adapter_of_sysfs(device)->mad_filter.count);
}

bool faults_drop_packet(struct adapter* adapter, const struct packet* packet) {
  struct mad_filter* filter = &adapter->mad_filter;
  const struct ib_mad_hdr* header = (const struct ib_mad_hdr*)packet->payload;
  bool is_mad = packet->opcode == PACKET_DATAGRAM && packet->dest_qpn <= 1 &&
                packet->length >= sizeof(*header);
  if (filter->count == 0 || !is_mad || header->mgmt_class != filter->class) return false;
  if (filter->attribute != 0 && be16_to_cpu(header->attr_id) != filter->attribute) return false;
  filter->count--;
  return true;
}

static DEVICE_ATTR_WO(cable_plugged);
static DEVICE_ATTR_WO(max_mtu);
static DEVICE_ATTR_WO(degraded);
static DEVICE_ATTR_RW(drop_mads);
static struct attribute* fault_attributes[] = {&dev_attr_cable_plugged.attr, &dev_attr_max_mtu.attr,
                                               &dev_attr_degraded.attr, &dev_attr_drop_mads.attr,
                                               NULL};
static const struct attribute_group fault_group = {.attrs = fault_attributes};

const struct ib_device_ops fault_ops = {.device_group = &fault_group};
