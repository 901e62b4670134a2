/* Stands in for NVIDIA's driver library, under the real nvidia-ml-py. SIMULATED_GPUS is "name,7.0;name,8.0". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15, MOST = 8 };
static struct card { char name[96]; int major, minor; } cards[MOST];
static unsigned count;

int nvmlInitWithFlags(unsigned flags) {
    const char *rest = getenv("SIMULATED_GPUS");
    if (!rest) return DRIVER_NOT_LOADED;
    for (count = 0; rest && count < MOST; rest = strchr(rest + 1, ';')) {
        struct card *card = &cards[count];
        count += sscanf(rest + (*rest == ';'), "%95[^,],%d.%d", card->name, &card->major, &card->minor) == 3;
    }
    return SUCCESS;
}
int nvmlShutdown(void) { return SUCCESS; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "535.104.05"); return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *found) { *found = count; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct card **card) {
    *card = &cards[index];
    return strcmp((*card)->name, "lost") ? SUCCESS : GPU_IS_LOST;
}
int nvmlDeviceGetName(struct card *card, char *text, unsigned size) {
    snprintf(text, size, "%s", card->name);
    return SUCCESS;
}
int nvmlDeviceGetUUID(struct card *card, char *text, unsigned size) {
    snprintf(text, size, "GPU-%da", (int)(card - cards));
    return SUCCESS;
}
int nvmlDeviceGetCudaComputeCapability(struct card *card, int *major, int *minor) {
    *major = card->major;
    *minor = card->minor;
    return SUCCESS;
}
