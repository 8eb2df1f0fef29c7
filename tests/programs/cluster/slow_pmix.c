/* Stands in front of the real PMIx library. Rank 1 is slow to disconnect, and no process may
 * connect twice through it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int PMIx_Init(void *process, void *options, size_t count) {
  static int calls;
  int (*real)(void *, void *, size_t);
  if (calls++ > 0) {
    fputs("a second connection to PMIx\n", stderr);
    exit(3);
  }
  *(void **)&real = dlsym(RTLD_NEXT, "PMIx_Init");
  return real(process, options, count);
}

int PMIx_Finalize(const void *options, size_t count) {
  int (*real)(const void *, size_t);
  if (atoi(getenv("PMIX_RANK")) == 1) sleep(1);
  *(void **)&real = dlsym(RTLD_NEXT, "PMIx_Finalize");
  return real(options, count);
}
