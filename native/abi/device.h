/* What a library and the engine agree on for a QP whose requests go to a real device.
 *
 * A request's `code` is VW_DEVICE_SIGNALED if its program waits for it to complete. An acknowledgement's `immediate`
 * is the window from then on: another request may leave while fewer bytes than that are unanswered. */
#ifndef VERBWAY_ABI_DEVICE_H
#define VERBWAY_ABI_DEVICE_H

#define VW_DEVICE_SIGNALED 1U

#define VW_DEVICE_WINDOW_BYTES (4U << 20)
#define VW_DEVICE_SHORT_WINDOW_BYTES (256U << 10) /* while a latency tenant is active */

/* A real send queue holds this many more packets than the virtual one does requests, up to the depth. The router's
 * nic/host-device.ts has the same figures. */
#define VW_DEVICE_SPARE_PACKETS 4U
#define VW_DEVICE_QUEUE_DEPTH 512U

#endif
