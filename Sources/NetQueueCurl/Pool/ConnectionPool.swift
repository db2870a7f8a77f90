internal import CCurl
import NetQueueCore
import NetQueueSystem

/// A libcurl multi handle, with its connections and DNS cache, driven by the event loop and used only there.
///
/// Unchecked because the compiler cannot see that.
final class ConnectionPool: @unchecked Sendable {
    private static let mostIdle = 256
    private static let isCurlReady = {
        nq_use_utf8_on_this_thread()
        return nq_global_init() == CURLE_OK
    }()
    /// Confined to the loop's thread.
    nonisolated(unsafe) private static var shared: ConnectionPool?

    let sockets: SocketWatcher
    let lookups: HostLookups

    private let multi: UnsafeMutableRawPointer
    private let loop: EventLoop
    private let alarm: DeadlineTimer
    private var transfers: Set<Transfer> = []
    private var busyHandles: [UnsafeMutableRawPointer: EasyHandle] = [:]
    private var idleHandles: [EasyHandle] = []
    /// Transfers that received something during the current call into libcurl.
    private var transfersWithNews: [Transfer] = []
    private var curlDeadline = Tick.never
    private var curlHasWork = false
    private var isRetired = false
    private var isSettlingSoon = false

    static func current(on loop: EventLoop) throws -> ConnectionPool {
        let pool = try shared ?? ConnectionPool(loop: loop)
        shared = pool
        return pool
    }

    /// Gives later transfers a new pool. The old one closes when its last transfer ends.
    static func retireCurrent() {
        guard let pool = shared else { return }
        shared = nil
        pool.isRetired = true
        pool.settle()
    }

    private init(loop: EventLoop) throws {
        alarm = try DeadlineTimer(on: loop)
        sockets = try SocketWatcher(loop: loop)
        guard Self.isCurlReady, let multi = curl_multi_init() else { throw InputError("libcurl could not start") }
        self.multi = multi
        self.loop = loop
        lookups = HostLookups(multi: multi)
        nq_multi_set_long(multi, CURLMOPT_MAXCONNECTS, Self.mostIdle)
        // One transfer at a time on an HTTP/2 connection: on a shared one, libcurl 7 lets a slow reader stall the
        // rest, and a link that has gone silent is never left while any stream still waits on it.
        nq_multi_set_long(multi, CURLMOPT_PIPELINING, Int(CURLPIPE_NOTHING))
        nq_multi_set_callbacks(
            multi, Unmanaged.passUnretained(self).toOpaque(),
            { _, descriptor, request, context, _ in
                owningPool(context)?.sockets.update(descriptor, to: request)
                return 0
            },
            { _, delay, context in
                owningPool(context)?.curlHasWork = delay == 0
                owningPool(context)?.curlDeadline = delay > 0 ? .now + delay : .never
                return 0
            })
        // These keep the pool alive until it closes.
        alarm.onRing = { self.checkDeadlines() }
        sockets.onReady = { descriptor, readiness in
            self.drive(descriptor, readiness)
            self.settleSoon()
        }
    }

    func admit(_ transfer: Transfer) { transfers.insert(transfer) }
    func dismiss(_ transfer: Transfer) { transfers.remove(transfer) }
    func noteNews(for transfer: Transfer) { transfersWithNews.append(transfer) }
    func checkDeadlines(by deadline: Tick) { alarm.ring(by: deadline) }

    /// Hands a transfer to libcurl, which starts on it at the next ``settle()``.
    func attach(_ transfer: Transfer) -> EasyHandle? {
        let idle = idleHandles.lastIndex { $0.settings == transfer.settings }.map { idleHandles.remove(at: $0) }
        guard let handle = idle ?? EasyHandle(settings: transfer.settings, sockets: sockets) else { return nil }
        handle.prepare(for: transfer.request, framing: transfer.framing, isTraced: transfer.needsTrace)
        guard curl_multi_add_handle(multi, handle.pointer) == CURLM_OK else { return nil }
        handle.transfer = transfer
        busyHandles[handle.pointer] = handle
        curlHasWork = true
        return handle
    }

    /// Takes a handle back. One that failed or sent twice keeps state that would spoil its next transfer.
    func detach(_ handle: EasyHandle, isReusable: Bool) {
        handle.transfer = nil
        curl_multi_remove_handle(multi, handle.pointer)
        busyHandles[handle.pointer] = nil
        guard isReusable else { return }
        if idleHandles.count == Self.mostIdle { idleHandles.removeFirst() }
        idleHandles.append(handle)
    }

    /// Ends the connections to a server or a proxy that no transfer is using.
    func retireIdleConnections(to peer: Origin) {
        sockets.shutDownIdleConnections(to: peer, sparing: Set(transfers.lazy.map(\.attempt.localPort)))
    }

    /// Lets libcurl do what is due, and passes on the results. Never call this from one of libcurl's callbacks.
    func settle() {
        if curlHasWork { drive(CURL_SOCKET_TIMEOUT, 0) }
        collectFinished()
        while let transfer = transfersWithNews.popLast() { transfer.deliver() }
        if isRetired, transfers.isEmpty, lookups.isIdle { return close() }
        // Work that is still due waits for the next turn, so that one busy transfer cannot hold the loop.
        alarm.ring(by: curlHasWork ? .now : curlDeadline)
    }

    /// Settles once for all the sockets that were ready together, so that their callers' thread is woken once.
    private func settleSoon() {
        guard !exchange(&isSettlingSoon, with: true) else { return }
        loop.execute {
            self.isSettlingSoon = false
            if self.sockets.onReady != nil { self.settle() }
        }
    }

    private func drive(_ descriptor: Int32, _ readiness: Int32) {
        if descriptor == CURL_SOCKET_TIMEOUT { (curlHasWork, curlDeadline) = (false, .never) }
        var running: Int32 = 0
        curl_multi_socket_action(multi, descriptor, readiness, &running)
    }

    /// Ends the transfers that libcurl is done with.
    func collectFinished() {
        var remaining: Int32 = 0
        while let message = curl_multi_info_read(multi, &remaining)?.pointee {
            guard message.msg == CURLMSG_DONE, let easy = message.easy_handle else { continue }
            if let handle = busyHandles[easy] {
                handle.transfer?.curlDidFinish(with: message.data.result)
            } else {
                for transfer in lookups.finish(easy) { transfer.lookupDidFinish(with: message.data.result) }
            }
        }
    }

    private func checkDeadlines() {
        drive(CURL_SOCKET_TIMEOUT, 0)
        collectFinished()
        let now = Tick.now
        for transfer in transfers.filter({ $0.deadline <= now }) { transfer.timeOut() }
        alarm.ring(by: transfers.lazy.map(\.deadline).min() ?? .never)
        settle()
    }

    private func close() {
        guard sockets.onReady != nil else { return }
        idleHandles.removeAll()
        curl_multi_cleanup(multi)
        sockets.onReady = nil
        alarm.onRing = nil
    }
}

private func owningPool(_ context: UnsafeMutableRawPointer?) -> ConnectionPool? {
    context.map { Unmanaged<ConnectionPool>.fromOpaque($0).takeUnretainedValue() }
}
