// Prints the first device's name, found through the library that the program is linked with or,
// given a name, through dlopen. A second name is dlopened as librdmacm.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

int main(int count, char **arguments) {
    void *verbs = count > 1 ? dlopen(arguments[1], RTLD_NOW) : dlopen(NULL, RTLD_NOW);
    void *cm = count > 2 ? dlopen(arguments[2], RTLD_NOW) : NULL;
    if (!verbs || (count > 2 && !cm)) {
        puts(dlerror());
        return 1;
    }
    struct ibv_device **(*list)(int *) = (struct ibv_device * *(*)(int *)) dlsym(verbs, "ibv_get_device_list");
    void *(*create_channel)(void) = cm ? (void *(*)(void))dlsym(cm, "rdma_create_event_channel") : NULL;
    struct ibv_device **devices = list(NULL);
    if (!devices || !devices[0] || (create_channel && !create_channel())) {
        puts("no device");
        return 1;
    }
    puts(devices[0]->name);
    return 0;
}
