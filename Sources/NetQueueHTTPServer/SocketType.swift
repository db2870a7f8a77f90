import Glibc

/// Types for socket(2), all of which never block and are not passed to other programs.
///
/// Swift loses sight of the SOCK_ constants once another C module has included their header.
package enum SocketType {
    package static let stream = 1 | O_NONBLOCK | O_CLOEXEC
    package static let raw = 3 | O_NONBLOCK | O_CLOEXEC
}
