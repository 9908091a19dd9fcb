/* The one program in Kelpie's local image.
 *
 *   kelpie-pod                     holds a pod's namespaces open, and reaps orphaned processes
 *   kelpie-pod serve [PORT [TEXT]] also answers every HTTP request with its host name and TEXT
 *
 * Both exit on SIGTERM or SIGINT. It makes system calls itself, because the static C library is a
 * separate package on many distributions, and the image has no other file to link against. */

#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#if defined(__x86_64__)
__asm__(".text\n.globl _start\n_start: mov %rsp, %rdi\n call begin\n");

static long call(long number, long a, long b, long c, long d, long e) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}
#elif defined(__aarch64__)
__asm__(".text\n.globl _start\n_start: mov x0, sp\n bl begin\n");

static long call(long number, long a, long b, long c, long d, long e) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c,
                  x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
}
#else
#error "Kelpie builds for x86_64 and aarch64"
#endif

enum { DEFAULT_PORT = 8080, BACKLOG = 128 };

static long length(const char *text) {
    long count = 0;
    while (text[count]) count++;
    return count;
}

static int equal(const char *a, const char *b) {
    while (*a && *a == *b) a++, b++;
    return *a == *b;
}

static void fail(const char *message) {
    call(SYS_write, 2, (long)message, length(message), 0, 0);
    call(SYS_exit, 2, 0, 0, 0, 0);
}

static long parse_port(const char *digits) {
    long port = 0;
    for (; *digits >= '0' && *digits <= '9' && port <= 65535; digits++) port = port * 10 + (*digits - '0');
    if (*digits || port < 1 || port > 65535) fail("kelpie-pod: the port must be a number from 1 to 65535\n");
    return port;
}

static int open_port(long port) {
    static struct sockaddr_in address = {.sin_family = AF_INET};
    static int yes = 1;
    unsigned char *big_endian = (unsigned char *)&address.sin_port;
    big_endian[0] = port >> 8, big_endian[1] = port;
    int listener = call(SYS_socket, AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0, 0, 0);
    call(SYS_setsockopt, listener, SOL_SOCKET, SO_REUSEADDR, (long)&yes, sizeof yes);
    if (call(SYS_bind, listener, (long)&address, sizeof address, 0, 0) || call(SYS_listen, listener, BACKLOG, 0, 0, 0))
        fail("kelpie-pod: cannot listen on the port\n");
    return listener;
}

static void say(int peer, const char *text) { call(SYS_sendto, peer, (long)text, length(text), MSG_NOSIGNAL, 0); }

/* Reads up to the blank line that ends a request's head: closing on unread bytes would reset the connection. */
static void skip_request(int peer) {
    static char buffer[4096];
    /* Requests are served one at a time, so a silent client may hold up the rest only this long. */
    static struct timeval patience = {.tv_sec = 1};
    call(SYS_setsockopt, peer, SOL_SOCKET, SO_RCVTIMEO, (long)&patience, sizeof patience);
    for (int newlines = 0, reads = 0; newlines < 2 && reads < 16; reads++) {
        long count = call(SYS_read, peer, (long)buffer, sizeof buffer, 0, 0);
        if (count <= 0) return;
        for (long i = 0; i < count && newlines < 2; i++)
            if (buffer[i] != '\r') newlines = buffer[i] == '\n' ? newlines + 1 : 0;
    }
}

static void answer(int listener, const char *text) {
    static struct utsname host;
    int peer = call(SYS_accept4, listener, 0, 0, 0, 0);
    if (peer < 0) return;
    skip_request(peer);
    call(SYS_uname, (long)&host, 0, 0, 0, 0);
    say(peer, "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n");
    say(peer, host.nodename);
    if (text) say(peer, " "), say(peer, text);
    say(peer, "\n");
    call(SYS_close, peer, 0, 0, 0, 0);
}

static void take_signal(int signals) {
    static struct signalfd_siginfo signal;
    if (call(SYS_read, signals, (long)&signal, sizeof signal, 0, 0) < 0) return;
    if (signal.ssi_signo != SIGCHLD) call(SYS_exit, 0, 0, 0, 0, 0);
    while (call(SYS_wait4, -1, 0, WNOHANG, 0, 0) > 0) continue;
}

/* The kernel leaves the argument count on the stack, and then the arguments. */
__attribute__((used)) static void begin(long *stack) {
    long count = stack[0];
    char **arguments = (char **)(stack + 1);
    /* Blocked signals reach even process 1, which ignores those that it has no handler for. */
    static unsigned long mask = 1ul << (SIGTERM - 1) | 1ul << (SIGINT - 1) | 1ul << (SIGCHLD - 1);
    static struct pollfd waits[2] = {{.events = POLLIN}, {.fd = -1, .events = POLLIN}};
    call(SYS_rt_sigprocmask, SIG_BLOCK, (long)&mask, 0, sizeof mask, 0);
    waits[0].fd = call(SYS_signalfd4, -1, (long)&mask, sizeof mask, 0, 0);
    if (count > 1) {
        if (count > 4 || !equal(arguments[1], "serve")) fail("usage: kelpie-pod [serve [PORT [TEXT]]]\n");
        waits[1].fd = open_port(count > 2 ? parse_port(arguments[2]) : DEFAULT_PORT);
    }
    for (;;) {
        if (call(SYS_ppoll, (long)waits, 2, 0, 0, 0) <= 0) continue;
        if (waits[1].revents) answer(waits[1].fd, count > 3 ? arguments[3] : 0);
        if (waits[0].revents) take_signal(waits[0].fd);
    }
}
