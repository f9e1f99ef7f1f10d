// The queries that programs reach through the context's table.
#ifndef VERBWAY_VERBS_QUERY_H
#define VERBWAY_VERBS_QUERY_H

#include "client/api.h"

int vw_query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                       struct ibv_device_attr_ex *attr, size_t attr_size);
int vw_query_port(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr, size_t attr_size);
int vw_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values);

int ibv_read_sysfs_file(const char *directory, const char *file, char *text, size_t size) VW_EXPORT;

#endif
