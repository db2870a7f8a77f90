internal import CCurl
import NetQueueCore
import NetQueueSystem

/// A libcurl multi handle, with its connections and DNS cache, driven by the event loop. Every ``CurlTransfer`` runs in
/// the current pool, which lends it an ``EasyHandle`` and tells it of libcurl's result or a missed deadline.
///
/// Unchecked because it is confined to the event loop, as its entry points check.
final class ConnectionPool: @unchecked Sendable {
    private static let maxIdle = 256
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
    private let timer: DeadlineTimer
    private var transfers: Set<CurlTransfer> = []
    private var idleHandles: [EasyHandle] = []
    /// The transfers that received something during the current call into libcurl.
    private var pendingDeliveries: [CurlTransfer] = []
    /// When libcurl's timer callback asked to be called next. `curlHasWork` is set if it asked for at once.
    private var curlDeadline = MonotonicTime.never
    private var curlHasWork = false
    private var isRetired = false
    private var isProcessingScheduled = false

    static func current(on loop: EventLoop) throws -> ConnectionPool {
        loop.preconditionIsCurrent()
        let pool = try shared ?? ConnectionPool(loop: loop)
        shared = pool
        return pool
    }

    /// Gives later transfers a new pool. The old one closes when its last transfer ends.
    static func retireCurrent(on loop: EventLoop) {
        loop.preconditionIsCurrent()
        guard let pool = shared else { return }
        shared = nil
        pool.isRetired = true
        pool.processPending()
    }

    private init(loop: EventLoop) throws {
        timer = try DeadlineTimer(on: loop)
        sockets = try SocketWatcher(loop: loop)
        guard Self.isCurlReady, let multi = curl_multi_init() else { throw InputError("libcurl could not start") }
        self.multi = multi
        self.loop = loop
        lookups = HostLookups(multi: multi)
        nq_multi_set_long(multi, CURLMOPT_MAXCONNECTS, Self.maxIdle)
        // No HTTP/2 multiplexing. On a shared connection libcurl 7 lets a slow reader stall the other streams, and
        // never drops a dead connection while any stream still waits on it.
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
        // These closures retain the pool on purpose, until ``close()`` clears them.
        timer.onFire = { self.timerDidFire() }
        sockets.onReady = { descriptor, readiness in
            self.socketAction(descriptor, readiness)
            self.processPendingSoon()
        }
    }

    func register(_ transfer: CurlTransfer) { transfers.insert(transfer) }
    func unregister(_ transfer: CurlTransfer) { transfers.remove(transfer) }
    func scheduleDelivery(for transfer: CurlTransfer) { pendingDeliveries.append(transfer) }
    func checkDeadlines(by deadline: MonotonicTime) { timer.fire(by: deadline) }

    /// Hands a transfer to libcurl, which starts on it at the next ``processPending()``. The transfer keeps the handle
    /// alive until it calls ``detach(_:isReusable:)``.
    func attach(_ transfer: CurlTransfer) -> EasyHandle? {
        let idle = idleHandles.lastIndex { $0.settings == transfer.settings }.map { idleHandles.remove(at: $0) }
        guard let handle = idle ?? EasyHandle(settings: transfer.settings, sockets: sockets) else { return nil }
        handle.prepare(for: transfer.request, framing: transfer.framing, isTraced: transfer.needsTrace)
        guard curl_multi_add_handle(multi, handle.pointer) == CURLM_OK else { return nil }
        handle.transfer = transfer
        curlHasWork = true
        return handle
    }

    /// Takes a handle back. One that failed or sent twice is not reusable: its state would affect the next transfer.
    func detach(_ handle: EasyHandle, isReusable: Bool) {
        handle.transfer = nil
        curl_multi_remove_handle(multi, handle.pointer)
        guard isReusable else { return }
        if idleHandles.count == Self.maxIdle { idleHandles.removeFirst() }
        idleHandles.append(handle)
    }

    /// Ends the connections to a server or a proxy that no transfer is using.
    func retireIdleConnections(to peer: Origin) {
        sockets.shutDownIdleConnections(to: peer, sparing: Set(transfers.lazy.map(\.attempt.localPort)))
    }

    /// Runs libcurl's due work, and passes results to the transfers. Never call this from one of libcurl's callbacks.
    func processPending() {
        loop.preconditionIsCurrent()
        if curlHasWork { socketAction(CURL_SOCKET_TIMEOUT, 0) }
        collectFinished()
        while let transfer = pendingDeliveries.popLast() { transfer.deliver() }
        if isRetired, transfers.isEmpty, lookups.isIdle { return close() }
        // Work that is still due waits for the loop's next iteration, so that one busy transfer cannot starve the loop.
        timer.fire(by: curlHasWork ? .now : curlDeadline)
    }

    /// Coalesces the processing for all transfers that start together and all sockets that are ready together. Their
    /// callers' thread is then woken once, and libcurl's code stays in the processor's cache.
    func processPendingSoon() {
        guard !exchange(&isProcessingScheduled, with: true) else { return }
        loop.execute {
            self.isProcessingScheduled = false
            if self.sockets.onReady != nil { self.processPending() }
        }
    }

    private func socketAction(_ descriptor: Int32, _ readiness: Int32) {
        if descriptor == CURL_SOCKET_TIMEOUT {
            curlHasWork = false
            curlDeadline = .never
        }
        var running: Int32 = 0
        curl_multi_socket_action(multi, descriptor, readiness, &running)
    }

    /// Ends the transfers that libcurl is done with.
    func collectFinished() {
        var remaining: Int32 = 0
        while let message = curl_multi_info_read(multi, &remaining)?.pointee {
            guard message.msg == CURLMSG_DONE, let easy = message.easy_handle else { continue }
            if let handle = EasyHandle.owning(easy) {
                handle.transfer?.curlDidFinish(with: message.data.result)
            } else {
                for transfer in lookups.finish(easy) { transfer.lookupDidFinish(with: message.data.result) }
            }
        }
    }

    private func timerDidFire() {
        socketAction(CURL_SOCKET_TIMEOUT, 0)
        collectFinished()
        let now = MonotonicTime.now
        for transfer in transfers.filter({ $0.deadline <= now }) { transfer.timeOut() }
        timer.fire(by: transfers.lazy.map(\.deadline).min() ?? .never)
        processPending()
    }

    private func close() {
        guard sockets.onReady != nil else { return }
        idleHandles.removeAll()
        curl_multi_cleanup(multi)
        sockets.onReady = nil
        timer.onFire = nil
    }
}

private func owningPool(_ context: UnsafeMutableRawPointer?) -> ConnectionPool? {
    context.map { Unmanaged<ConnectionPool>.fromOpaque($0).takeUnretainedValue() }
}

/// The servers that sent `HTTP_1_1_REQUIRED`, or whose HTTP/2 answer libcurl lost. When there are too many, the oldest
/// is forgotten.
struct HTTP1Origins {
    private static let maxCount = 1024
    /// Confined to the loop's thread. It outlives a pool, since a change of network does not change the servers.
    nonisolated(unsafe) static var shared = HTTP1Origins()

    private var members: Set<Origin> = []
    private var oldestFirst: [Origin] = []

    func contains(_ origin: Origin) -> Bool { members.contains(origin) }

    mutating func insert(_ origin: Origin) {
        guard members.insert(origin).inserted else { return }
        oldestFirst.append(origin)
        if oldestFirst.count > Self.maxCount { members.remove(oldestFirst.removeFirst()) }
    }

    mutating func remove(_ origin: Origin) {
        if members.remove(origin) != nil { oldestFirst.removeAll { $0 == origin } }
    }
}
