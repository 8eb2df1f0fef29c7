/* Connects many times to a loopback port or to an abstract socket (@NAME). Some connections send
 * garbage, some half a message and some nothing. Says "done" and holds them until stdin ends. */
#include <arpa/inet.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

static int connect_to(const char *target) {
  struct sockaddr_un local = {.sun_family = AF_UNIX};
  struct sockaddr_in tcp = {.sin_family = AF_INET, .sin_port = htons(atoi(target))};
  tcp.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  snprintf(local.sun_path + 1, sizeof local.sun_path - 1, "%s", target + 1);
  socklen_t local_size = offsetof(struct sockaddr_un, sun_path) + strlen(target);
  int link = socket(*target == '@' ? AF_UNIX : AF_INET, SOCK_STREAM, 0);
  if (*target == '@' ? connect(link, (struct sockaddr *)&local, local_size)
                     : connect(link, (struct sockaddr *)&tcp, sizeof tcp)) {
    perror(target);
    exit(1);
  }
  return link;
}

int main(int count, char **words) {
  if (count != 2) return 2;
  for (int round = 0; round < 400; round++) {
    int link = connect_to(words[1]);
    unsigned message[16];
    for (int i = 0; i < 16; i++) message[i] = rand();
    if (round % 2) message[0] = sizeof message - sizeof *message;
    size_t sizes[] = {0, 20, sizeof message, sizeof message, 2};
    send(link, message, sizes[round % 5], MSG_NOSIGNAL);
    if (round % 7 == 0) close(link);
  }
  puts("done");
  fflush(stdout);
  while (getchar() != EOF) continue;
  return 0;
}
