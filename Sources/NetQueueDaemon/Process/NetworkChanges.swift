internal import CLinux
import Glibc
import NetQueueCore
import NetQueueHTTPServer
import NetQueueSystem

/// Reports the kernel's network and clock changes, after which an unreachable server may be reachable again, so that
/// the queue probes at once.
///
/// It is `@unchecked Sendable` because it is confined to the event loop, which its entry points check.
final class NetworkChanges: @unchecked Sendable {
    enum Change: Sendable {
        /// An address or a route came or went, or a link got its carrier.
        case network
        /// The machine woke from suspend, or its clock was set, which can make a certificate valid.
        case clock
    }

    /// Coalesces the burst of events from a link that comes up, since the link is unusable until the last of them.
    private static let coalescingDelay = Duration.milliseconds(100)

    private let loop: EventLoop
    private let continuation: AsyncStream<Change>.Continuation
    private var descriptors: [Int32] = []
    private var coalescingTimer: LoopTimer?
    private var isCoalescing = false
    private var runningLinks: Set<Int32> = []

    /// Watches until the stream is dropped or cancelled. A source that cannot be opened is logged and skipped.
    static func stream() async throws -> AsyncStream<Change> {
        let loop = try EventLoop.shared()
        let (stream, continuation) = AsyncStream<Change>.makeStream(bufferingPolicy: .bufferingNewest(1))
        let watcher = NetworkChanges(loop: loop, continuation: continuation)
        continuation.onTermination = { _ in loop.execute { watcher.stop() } }
        try await loop.result {
            for watch in [watcher.watchRoutes, watcher.watchClock] {
                do { try watch() } catch { Log.warning("\(error); a network that returns is found by probing alone") }
            }
        }
        return stream
    }

    private init(loop: EventLoop, continuation: AsyncStream<Change>.Continuation) {
        self.loop = loop
        self.continuation = continuation
    }

    private func stop() {
        loop.preconditionIsCurrent()
        coalescingTimer = nil
        for descriptor in exchange(&descriptors, with: []) {
            loop.unwatch(descriptor)
            close(descriptor)
        }
    }

    private func watchRoutes() throws {
        loop.preconditionIsCurrent()
        let netlink = try systemCall("watch the network") { socket(AF_NETLINK, SocketType.raw, NETLINK_ROUTE) }
        descriptors.append(netlink)
        let groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE
        let address = sockaddr_nl(nl_family: sa_family_t(AF_NETLINK), nl_pad: 0, nl_pid: 0, nl_groups: UInt32(groups))
        try systemCall("watch the network") {
            // bind(2) takes any type of address through one type of pointer.
            withUnsafeBytes(of: address) {
                bind(netlink, $0.baseAddress?.assumingMemoryBound(to: sockaddr.self), socklen_t($0.count))
            }
        }
        coalescingTimer = try LoopTimer(on: loop) {
            self.isCoalescing = false
            self.continuation.yield(.network)
        }
        try loop.watch(netlink, for: .readable) { [self] _ in
            guard readEvent(from: netlink), !isCoalescing else { return }
            isCoalescing = true
            coalescingTimer?.set(after: Self.coalescingDelay)
        }
    }

    /// Reads the headers of one netlink message, and returns whether it could change which servers are reachable.
    private func readEvent(from netlink: Int32) -> Bool {
        var message = (header: nlmsghdr(), link: ifinfomsg())
        let count = withUnsafeMutableBytes(of: &message) { recv(netlink, $0.baseAddress, $0.count, 0) }
        // ENOBUFS means that events were lost.
        guard count >= 0 else { return errno == ENOBUFS }
        guard [RTM_NEWLINK, RTM_DELLINK].contains(Int(message.header.nlmsg_type)) else { return true }
        // Only a link that starts running counts, since wireless drivers repeat their link's state at every scan.
        if message.link.ifi_flags & UInt32(IFF_RUNNING) != 0 {
            return runningLinks.insert(message.link.ifi_index).inserted
        }
        runningLinks.remove(message.link.ifi_index)
        return false
    }

    /// Sets a timer that never expires. The kernel cancels it whenever the wall clock jumps, as it does on waking from
    /// suspend (see timerfd_create(2)).
    private func watchClock() throws {
        loop.preconditionIsCurrent()
        let timer = try systemCall("watch the clock") {
            timerfd_create(CLOCK_REALTIME, Int32(TFD_CLOEXEC | TFD_NONBLOCK))
        }
        descriptors.append(timer)
        var never = itimerspec(it_interval: timespec(), it_value: timespec(tv_sec: .max, tv_nsec: 0))
        try systemCall("watch the clock") {
            timerfd_settime(timer, Int32(TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET), &never, nil)
        }
        try loop.watch(timer, for: .readable) { [continuation] _ in
            var expirations: UInt64 = 0
            if read(timer, &expirations, MemoryLayout<UInt64>.size) < 0, errno == ECANCELED {
                continuation.yield(.clock)
            }
        }
    }
}
