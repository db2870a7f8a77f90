internal import CCurl
import Glibc
import NetQueueCore
import NetQueueSystem

/// Opens and closes the sockets of a ``ConnectionPool``, and has the event loop watch those that libcurl waits on.
///
/// libcurl stops and starts watching a connection around every request. That would cost two system calls, so an idle
/// connection stays in epoll until it closes or has an event.
final class SocketWatcher {
    private final class Connection {
        /// The server or the proxy at the other end.
        let peer: Origin
        var watched: EventLoop.Events = []
        var isIdle = false
        /// 0 until it is first needed.
        var localPort = Int32(0)
        /// How much had been written when the socket was last found writable, and how often in a row that was so.
        var written = (bytes: 0, times: 0)

        init(peer: Origin) { self.peer = peer }
    }

    private static let stallMilliseconds = 250

    /// Called with a socket and libcurl's flags for what it is ready for.
    var onReady: ((Int32, Int32) -> Void)?

    private let loop: EventLoop
    /// The sockets opened here. libcurl's others, for DNS lookups, are not tracked, since it closes them unannounced.
    private var connections = DescriptorTable<Connection>()
    /// Connections that libcurl asks to write to but writes nothing on. They are not watched for writing meanwhile.
    private var stalled: Set<Int32> = []
    private let stallTimer: DeadlineTimer

    init(loop: EventLoop) throws {
        self.loop = loop
        stallTimer = try DeadlineTimer(on: loop)
        stallTimer.onFire = { [weak self] in
            for descriptor in self?.stalled ?? [] { self?.endStall(of: descriptor) }
        }
    }

    func open(for address: curl_sockaddr, to peer: Origin) -> Int32 {
        // Taken straight from the struct, the family may have the next field in the upper half of its register. The
        // kernel ignores that half, but the filter of systemd's RestrictAddressFamilies does not.
        let family = Int32(sa_family_t(truncatingIfNeeded: address.family))
        let descriptor = socket(family, address.socktype | Int32(SOCK_CLOEXEC.rawValue), address.protocol)
        guard descriptor >= 0 else { return CURL_SOCKET_BAD }
        // Limit the kernel's unsent bytes. Megabytes queued there would make a slow upload look finished, then stalled.
        var maxUnsent: Int32 = 128 << 10
        setsockopt(descriptor, Int32(IPPROTO_TCP), TCP_NOTSENT_LOWAT, &maxUnsent, socklen_t(MemoryLayout<Int32>.size))
        connections[descriptor] = Connection(peer: peer)
        return descriptor
    }

    /// Finds a connection by its local port, which is all that libcurl reveals about the one that a transfer uses.
    func descriptor(to peer: Origin, localPort: Int32) -> Int32? {
        descriptors(to: peer).first { self.localPort(of: $0) == localPort }
    }

    /// libcurl has no call to drop chosen connections, so this shuts them down, which libcurl sees before a reuse.
    func shutDownIdleConnections(to peer: Origin, sparing busyPorts: Set<Int32>) {
        for descriptor in descriptors(to: peer) where !busyPorts.contains(localPort(of: descriptor)) {
            guard let connection = connections[descriptor], connection.isIdle || connection.watched.isEmpty else {
                continue
            }
            shutdown(descriptor, Int32(SHUT_RDWR))
        }
    }

    /// Makes a handle close its connections through this watcher, which must outlive them.
    func installCloseCallback(on easy: UnsafeMutableRawPointer) {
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
        endStall(of: descriptor)
        if let known = connections[descriptor] {
            known.isIdle = events.isEmpty
            if events.isEmpty || events == known.watched { return }
            known.watched = events
        } else if events.isEmpty {
            return loop.unwatch(descriptor)
        }
        watch(descriptor, for: events)
    }

    private func descriptors(to peer: Origin) -> [Int32] { connections.descriptors { $0.peer == peer } }

    private func localPort(of descriptor: Int32) -> Int32 {
        guard let connection = connections[descriptor] else { return 0 }
        if connection.localPort == 0 { connection.localPort = nq_local_port(descriptor) }
        return connection.localPort
    }

    private func watch(_ descriptor: Int32, for events: EventLoop.Events) {
        do {
            try loop.watch(descriptor, for: events) { self.dispatch($0, on: descriptor) }
        } catch {
            // The transfer will time out. Reporting this to libcurl would end all the others too.
            connections[descriptor]?.watched = []
        }
    }

    private func dispatch(_ events: EventLoop.Events, on descriptor: Int32) {
        if let connection = connections[descriptor], connection.isIdle {
            connection.watched = []
            return loop.unwatch(descriptor)
        }
        // A broken socket counts as readable, so that whatever the server said before it broke is still read.
        let canRead = !events.isDisjoint(with: [.readable, .broken])
        if canRead { endStall(of: descriptor) }
        onReady?(descriptor, (canRead ? CURL_CSELECT_IN : 0) | (events.contains(.writable) ? CURL_CSELECT_OUT : 0))
        if !canRead { stallIfNothingWasWritten(to: descriptor) }
    }

    /// libcurl 7.88 asks to write while it waits for an HTTP/2 window, which would spin. Only incoming data opens the
    /// window, so watch only for reads. The timer covers a read that libcurl makes without an event.
    private func stallIfNothingWasWritten(to descriptor: Int32) {
        guard let connection = connections[descriptor], connection.peer.isSecure, !connection.isIdle,
            connection.watched.contains(.writable)
        else { return }
        let bytes = nq_written_bytes(descriptor)
        let times = bytes == connection.written.bytes ? connection.written.times + 1 : 0
        connection.written = (bytes, times)
        guard times >= 2 else { return }
        stalled.insert(descriptor)
        watch(descriptor, for: connection.watched.subtracting(.writable))
        stallTimer.fire(by: .now + Self.stallMilliseconds)
    }

    private func endStall(of descriptor: Int32) {
        guard !stalled.isEmpty, stalled.remove(descriptor) != nil, let connection = connections[descriptor] else {
            return
        }
        watch(descriptor, for: connection.watched)
    }

    private func forget(_ descriptor: Int32) {
        connections[descriptor] = nil
        stalled.remove(descriptor)
        loop.unwatch(descriptor)
    }
}
