internal import CCurl
import Glibc
import NetQueueSystem

/// Opens libcurl's sockets, and keeps the loop watching those that it waits on.
///
/// libcurl stops and starts watching a connection around every request. That would cost two system calls, so a
/// connection stays watched while it is idle, until it closes or stirs.
final class SocketWatcher {
    private struct Connection {
        var watched: EventLoop.Events = []
        var isIdle = false
    }

    /// Called with a socket and libcurl's flags for what it is ready for.
    var onReady: ((Int32, Int32) -> Void)?

    private let loop: EventLoop
    /// Only the sockets opened here are seen to close. libcurl has others, for its DNS lookups.
    private var connections: [Int32: Connection] = [:]

    init(loop: EventLoop) { self.loop = loop }

    func open(for address: curl_sockaddr) -> Int32 {
        // Taken straight from the struct, the family may have the next field in the upper half of its register. The
        // kernel ignores that half, but the filter of systemd's RestrictAddressFamilies does not.
        let family = Int32(sa_family_t(truncatingIfNeeded: address.family))
        let descriptor = socket(family, address.socktype | Int32(SOCK_CLOEXEC.rawValue), address.protocol)
        guard descriptor >= 0 else { return CURL_SOCKET_BAD }
        // Megabytes queued in the kernel would make a slow upload look finished, and then stalled.
        var mostUnsent: Int32 = 128 << 10
        setsockopt(descriptor, Int32(IPPROTO_TCP), TCP_NOTSENT_LOWAT, &mostUnsent, socklen_t(MemoryLayout<Int32>.size))
        connections[descriptor] = Connection()
        return descriptor
    }

    /// Has the connections that a handle opens closed through this watcher, which must outlive them.
    func observeClosing(by easy: UnsafeMutableRawPointer) {
        nq_set_pointer(easy, CURLOPT_CLOSESOCKETDATA, Unmanaged.passUnretained(self).toOpaque())
        nq_set_close_callback(easy, CURLOPT_CLOSESOCKETFUNCTION) { context, descriptor in
            if let context { Unmanaged<SocketWatcher>.fromOpaque(context).takeUnretainedValue().forget(descriptor) }
            return close(descriptor)
        }
    }

    /// Follows one of libcurl's `CURL_POLL_` requests.
    func update(_ descriptor: Int32, to request: Int32) {
        let events: EventLoop.Events =
            switch request {
            case CURL_POLL_IN: .readable
            case CURL_POLL_OUT: .writable
            case CURL_POLL_INOUT: [.readable, .writable]
            default: []
            }
        if let known = connections[descriptor] {
            connections[descriptor] = Connection(
                watched: events.isEmpty ? known.watched : events, isIdle: events.isEmpty)
            if events.isEmpty || events == known.watched { return }
        } else if events.isEmpty {
            return loop.unwatch(descriptor)
        }
        do {
            try loop.watch(descriptor, for: events) { self.dispatch($0, on: descriptor) }
        } catch {
            // The transfer will time out. Reporting this to libcurl would end all the others too.
            connections[descriptor]?.watched = []
        }
    }

    private func dispatch(_ events: EventLoop.Events, on descriptor: Int32) {
        if connections[descriptor]?.isIdle == true {
            connections[descriptor]?.watched = []
            return loop.unwatch(descriptor)
        }
        // A broken socket counts as readable, so that whatever the server said before it broke is still read.
        let canRead = !events.isDisjoint(with: [.readable, .broken])
        onReady?(descriptor, (canRead ? CURL_CSELECT_IN : 0) | (events.contains(.writable) ? CURL_CSELECT_OUT : 0))
    }

    private func forget(_ descriptor: Int32) {
        connections[descriptor] = nil
        loop.unwatch(descriptor)
    }
}
