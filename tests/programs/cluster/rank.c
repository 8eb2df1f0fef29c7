/* A program that knows only GASPI. Its arguments, in any order:
 *   port=N      sets sn_port
 *   timeout=MS  for each call of init
 *   again       terminates and starts again, twice
 *   fork        lets a child exit, which runs the exit handlers
 *   run=COMMAND rank 0 runs a shell command in the job, and again after its term
 *   idle        waits 1.5 s, after which all ranks must still be healthy
 *   lose-one    kills the last rank, which the others notice
 *   no-term, term-at-exit, quick-exit   how it ends, if not with gaspi_proc_term */
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "job.h"

#ifdef THREAD_LOCAL_MIB
__thread char thread_local_data[THREAD_LOCAL_MIB << 20];
#endif

static char **arguments;

static const char *option(const char *name) {
  for (char **argument = arguments; *argument; argument++)
    if (strncmp(*argument, name, strlen(name)) == 0) return *argument + strlen(name);
  return NULL;
}

static void terminate(void) { OK(gaspi_proc_term(GASPI_BLOCK)); }

/* One bit for each of the usual signals that has a handler or is ignored. */
static unsigned changed_signals(void) {
  unsigned changed = 0;
  for (int number = 1; number < 32; number++) {
    struct sigaction action;
    CHECK(sigaction(number, NULL, &action) == 0);
    changed |= (unsigned)(action.sa_handler != SIG_DFL) << number;
  }
  return changed;
}

static void lose_last_rank(void) {
  gaspi_rank_t rank, size;
  OK(gaspi_proc_rank(&rank));
  OK(gaspi_proc_num(&size));
  if (rank == size - 1) raise(SIGKILL);
  while (gaspi_proc_ping(size - 1, GASPI_BLOCK) == GASPI_SUCCESS) usleep(1000);
  /* Time for a launcher to end the job, if it means to. */
  usleep(300000);
}

static void idle(void) {
  gaspi_rank_t size;
  OK(gaspi_proc_num(&size));
  gaspi_state_t states[size];
  usleep(1500000);
  OK(gaspi_state_vec_get(states));
  for (int rank = 0; rank < size; rank++) CHECK(states[rank] == GASPI_STATE_HEALTHY);
}

int main(int count, char **words) {
  CHECK(count > 0);
  arguments = words + 1;
  if (option("port=")) {
    gaspi_config_t config;
    OK(gaspi_config_get(&config));
    config.sn_port = atoi(option("port="));
    OK(gaspi_config_set(config));
  }
  /* Registered before init, as a static destructor is, so it runs after the library's handlers. */
  if (option("term-at-exit")) atexit(terminate);
  gaspi_timeout_t timeout = GASPI_BLOCK;
  if (option("timeout=")) timeout = atoi(option("timeout="));

  unsigned signals = changed_signals();
  start(timeout);
  CHECK(changed_signals() == signals);
  if (option("fork")) {
    int status;
    if (fork() == 0) exit(0);
    CHECK(wait(&status) > 0 && status == 0);
  }
  for (int cycle = 0; option("again") && cycle < 2; cycle++) {
    if (cycle == 1) exchange();
    terminate();
    start(timeout);
  }
  exchange();
  if (option("idle")) idle();
  if (option("lose-one")) lose_last_rank();
  gaspi_rank_t rank;
  OK(gaspi_proc_rank(&rank));
  const char *command = rank == 0 ? option("run=") : NULL;
  if (command) CHECK(system(command) == 0);
  print_place();
  if (option("quick-exit")) _exit(0);
  if (!option("no-term") && !option("term-at-exit")) terminate();
  if (command) CHECK(system(command) == 0);
  return 0;
}
