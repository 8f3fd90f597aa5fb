#include "os.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <pwd.h>
#include <sys/socket.h>
#include <unistd.h>

// glibc 2.17's headers lack it.
#if defined(__linux__) && !defined(IPV6_MINHOPCOUNT)
#define IPV6_MINHOPCOUNT 73
#endif

static int descriptor_of(const struct call *call) { return (int)word_at(call, 0); }

napi_value os_peer_uid(const struct call *call) {
#ifdef __linux__
  struct ucred peer = {0};
  socklen_t size = sizeof peer;
  if (getsockopt(descriptor_of(call), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return NULL;
  // This is what a TCP socket gives.
  return peer.uid == (uid_t)-1 ? NULL : number_of(call, peer.uid);
#else
  uid_t uid = 0;
  gid_t gid = 0;
  return getpeereid(descriptor_of(call), &uid, &gid) == 0 ? number_of(call, uid) : NULL;
#endif
}

napi_value os_user_name(const struct call *call) {
  char strings[16384];
  struct passwd entry;
  struct passwd *found = NULL;
  getpwuid_r(word_at(call, 0), &entry, strings, sizeof strings, &found);
  return found ? text_of(call, found->pw_name) : NULL;
}

static bool turn_on(int fd, int level, int option) {
  int on = 1;
  return setsockopt(fd, level, option, &on, sizeof on) == 0;
}

static int bind_reused(const struct addrinfo *address) {
  int fd = socket(address->ai_family, SOCK_STREAM, 0);
  if (fd < 0) return -errno;
  if (fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 && turn_on(fd, SOL_SOCKET, SO_REUSEADDR) &&
      turn_on(fd, SOL_SOCKET, SO_REUSEPORT) &&
      (address->ai_family != AF_INET6 || turn_on(fd, IPPROTO_IPV6, IPV6_V6ONLY)) &&
      bind(fd, address->ai_addr, address->ai_addrlen) == 0) {
    return fd;
  }
  int error = errno;
  close(fd);
  return -error;
}

napi_value os_bind_reused(const struct call *call) {
  char ip[TEXT_BYTES];
  char port[TEXT_BYTES];
  const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  struct addrinfo *address = NULL;
  if (getaddrinfo(text_at(call, 0, ip), text_at(call, 1, port), &hints, &address) != 0) {
    return number_of(call, -EINVAL);
  }
  int result = bind_reused(address);
  freeaddrinfo(address);
  return number_of(call, result);
}

napi_value os_set_min_ttl(const struct call *call) {
#ifdef __linux__
  int ttl = (int)word_at(call, 1);
  // Only an IPv6 socket has the first.
  setsockopt(descriptor_of(call), IPPROTO_IPV6, IPV6_MINHOPCOUNT, &ttl, sizeof ttl);
  setsockopt(descriptor_of(call), IPPROTO_IP, IP_MINTTL, &ttl, sizeof ttl);
#else
  (void)call;
#endif
  return NULL;
}

napi_value os_is_readable(const struct call *call) {
  struct pollfd watched = {.fd = descriptor_of(call), .events = POLLIN};
  return number_of(call, poll(&watched, 1, 0) > 0 && (watched.revents & POLLIN));
}

napi_value os_lock_byte(const struct call *call) {
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = word_at(call, 1), .l_len = 1};
  return number_of(call, fcntl(descriptor_of(call), F_SETLK, &lock) == 0 ? 0 : -errno);
}
