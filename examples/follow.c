/* Follow the daemon's rung and rate from C, with nothing but libc.
 *
 *   cc -o follow follow.c && ./follow STATE_DIR NAME [SECONDS]
 *
 * A real program would use a JSON library, and load and run the model where the comments say.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define FRAMES_PER_S 50.0

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* One line out and one line back. Returns 0 if no daemon answers, or if it refuses. */
static int ask(const char *state_dir, const char *request, char *reply, size_t size) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval timeout = {.tv_sec = 1};
    int line = socket(AF_UNIX, SOCK_STREAM, 0);
    ssize_t got = 0, more;
    snprintf(address.sun_path, sizeof address.sun_path, "%s/control.sock", state_dir);
    setsockopt(line, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    if (!connect(line, (struct sockaddr *)&address, sizeof address) &&
        send(line, request, strlen(request), MSG_NOSIGNAL) > 0)
        while ((more = read(line, reply + got, size - 1 - got)) > 0) got += more;
    close(line);
    reply[got] = 0;
    return got > 0 && !strstr(reply, "\"error\":");
}

/* Where a key's value starts. A missing key reads as null, which atof takes for 0. */
static const char *value_of(const char *reply, const char *key) {
    char quoted[64];
    snprintf(quoted, sizeof quoted, "\"%s\":", key);
    const char *found = strstr(reply, quoted);
    return found ? found + strlen(quoted) : "null";
}

int main(int count, char **words) {
    if (count < 3) {
        fputs("usage: follow STATE_DIR NAME [SECONDS]\n", stderr);
        return 2;
    }
    char request[512], reply[4096], rung[128] = "", file[256] = "", backend[64] = "";
    double end = now_s() + (count > 3 ? atof(words[3]) : 1e9), reported = now_s();
    double report_every = 0, max_rate = 0, valid_until = 0;
    for (int calls = 0; now_s() < end; calls++) {
        if (now_s() - reported >= report_every) {
            snprintf(request, sizeof request,
                     "{\"version\": 1, \"request\": \"report\", \"model\": \"%.64s\", \"rung\": \"%s\", "
                     "\"calls\": %d, \"rate_hz\": %.3f}\n",
                     words[2], rung, calls, calls / (now_s() - reported + 1e-9));
            calls = 0, reported = now_s(), report_every = 2;
            if (ask(words[1], request, reply, sizeof reply)) {
                sscanf(value_of(reply, "rung"), " \"%127[^\"]", rung);
                sscanf(value_of(reply, "file"), " \"%255[^\"]", file);
                sscanf(value_of(reply, "backend"), " \"%63[^\"]", backend);
                max_rate = atof(value_of(reply, "max_rate_hz"));
                report_every = atof(value_of(reply, "report_every_s"));
                valid_until = now_s() + atof(value_of(reply, "valid_s"));
                /* If the rung or the file is new, load it here. */
                printf("rung=%s backend=%s threads=%d max_rate_hz=%g path=%s/models/%s/%s\n", rung, backend,
                       atoi(value_of(reply, "threads")), max_rate, words[1], words[2], file);
                fflush(stdout);
            }
        }
        /* Run the model on one frame here. */
        double rate = max_rate > 0 && max_rate < FRAMES_PER_S && now_s() < valid_until ? max_rate : FRAMES_PER_S;
        usleep(1e6 / rate);
    }
    return 0;
}
