/* Runs the main function of a shared object, which it loads outside the global scope, as Python
 * and Julia load their extensions. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **words) {
  void *object = count > 1 ? dlopen(words[1], RTLD_NOW | RTLD_LOCAL) : NULL;
  if (!object) {
    fprintf(stderr, "%s\n", dlerror());
    return 2;
  }
  int (*run)(int, char **) = (int (*)(int, char **))dlsym(object, "main");
  return run(count - 1, words + 1);
}
