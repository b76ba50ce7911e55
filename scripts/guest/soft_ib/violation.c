// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// /sys/module/soft_ib/parameters/violations lists the violations, one on each line, for as many as
// fit in a page. Writing to it empties the list.
#include "violation.h"

#include <linux/moduleparam.h>

static DEFINE_MUTEX(violations_mutex);
static char violations[PAGE_SIZE];

void report_violation(const struct ib_device* device, const char* format, ...) {
  char text[160];
  va_list arguments;
  va_start(arguments, format);
  vscnprintf(text, sizeof(text), format, arguments);
  va_end(arguments);
  pr_err_ratelimited("%s: %s\n", dev_name(&device->dev), text);

  mutex_lock(&violations_mutex);
  size_t used = strlen(violations);
  scnprintf(violations + used, sizeof(violations) - used, "%s: %s\n", dev_name(&device->dev), text);
  mutex_unlock(&violations_mutex);
}

static int show_violations(char* page, const struct kernel_param* parameter) {
  mutex_lock(&violations_mutex);
  int length = strscpy(page, violations, PAGE_SIZE);
  mutex_unlock(&violations_mutex);
  return length;
}

static int clear_violations(const char* text, const struct kernel_param* parameter) {
  mutex_lock(&violations_mutex);
  violations[0] = '\0';
  mutex_unlock(&violations_mutex);
  return 0;
}

module_param_call(violations, clear_violations, show_violations, NULL, 0644);
