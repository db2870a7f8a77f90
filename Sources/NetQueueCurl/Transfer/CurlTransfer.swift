internal import CCurl
import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// One request and its response in libcurl, from the first DNS lookup to the last byte read. ``CurlTransport`` makes
/// one for each `send`.
///
/// Its life is in three files, each in order:
///
/// 1. This one starts it, hands it to libcurl, passes the response to the caller and releases it.
/// 2. `CurlTransfer+Callbacks.swift` has what libcurl calls meanwhile: connecting, sending and receiving.
/// 3. `CurlTransfer+Outcome.swift` decides what libcurl's result or a timeout means: success, a resend or an error.
///
/// `CurlTransfer+Link.swift` applies the link's metering, budget and bandwidth at each of those steps.
///
/// Unchecked because it is confined to the event loop, as its entry points check. Only ``init(_:on:)``, ``wait(_:)`` and
/// ``cancel()`` may be called from other threads.
final class CurlTransfer: @unchecked Sendable {
    enum Phase {
        case notStarted
        /// Started, but not yet handed to libcurl. It stays here while the caller has it paused.
        case starting
        /// Waiting in ``HostLookups``, without a handle.
        case lookingUp
        case running(EasyHandle)
        case ended((any Error)?)
    }

    let request: RawRequest
    let framing: RequestFraming
    let loop: EventLoop
    let link: NetworkLink?

    private(set) var phase = Phase.notStarted
    private(set) var pool: ConnectionPool?
    /// The `send` that is waiting for the response head.
    private var caller: UnsafeContinuation<RawResponse, any Error>?
    private(set) var settings: ConnectionSettings
    /// The proxy in use. One from the environment is known once libcurl has chosen it.
    var proxy: ProxyAddress?
    var history = SendHistory()
    /// How many times the request was sent again after the server refused it.
    var resends = 0
    var attempt = ConnectionAttempt()
    var head = ResponseHead()
    var upload: RequestBodyBuffer?
    var download = ResponseBodyBuffer()
    var progress = TransferProgress()
    var linkShare = LinkShare()
    /// When the pool next calls ``timeOut()``.
    var deadline = MonotonicTime.never
    /// Whether a callback has paused libcurl, to wait for the caller or for more of the request body.
    var isPaused = false
    /// Whether the pool will call ``deliver()`` once libcurl returns.
    var isDeliveryScheduled = false

    init(_ request: RawRequest, on link: NetworkLink? = nil) throws(RequestError) {
        do {
            try request.validate()
        } catch {
            throw RequestError(.invalidRequest, error.description, request: request)
        }
        if !CurlLibrary.supportsIDN, !request.url.origin.host.allBytes({ $0 < 0x80 }) {
            let message = "this libcurl was built without IDN; write the host in its xn-- form"
            throw RequestError(.invalidRequest, message, request: request)
        }
        if request.transfer.publicOnly, request.transfer.proxy?.isEmpty == false {
            let message = "a request for public addresses only cannot use a proxy, which would choose the address"
            throw RequestError(.forbiddenAddress, message, request: request)
        }
        do {
            loop = try EventLoop.shared()
        } catch {
            throw RequestError(.local, "\(error)", request: request)
        }
        self.request = request
        self.link = link
        settings = ConnectionSettings(request.transfer)
        framing = RequestFraming(of: request)
        proxy = ProxyAddress(settings.proxy)
    }

    // MARK: Starting

    /// Runs `begin` on the loop, and waits until its continuation is resumed. Cancelling the task ends the transfer.
    func wait<Value: Sendable>(
        _ begin: @escaping @Sendable (UnsafeContinuation<Value, any Error>) -> Void
    ) async throws -> Value {
        try await withTaskCancellationHandler {
            try await withUnsafeThrowingContinuation { continuation in
                if loop.isCurrent { begin(continuation) } else { loop.execute { begin(continuation) } }
            }
        } onCancel: {
            cancel()
        }
    }

    /// Starts the transfer, unless it was already cancelled. `caller` gets the response head, or the error.
    func start(resuming caller: UnsafeContinuation<RawResponse, any Error>) {
        loop.preconditionIsCurrent()
        self.caller = caller
        guard case .notStarted = phase else { return deliver() }
        phase = .starting
        resume()
    }

    /// Starts or unpauses libcurl, unless the caller has paused the transfer. A callback pauses it again if need be.
    func resume() {
        loop.preconditionIsCurrent()
        if isPausedByCaller { return }
        // libcurl may have finished the transfer already, with its result not yet collected.
        if isPaused { pool?.collectFinished() }
        switch phase {
        case .starting:
            if let refusal = linkRefusal() { return end(with: refusal) }
            if !waitsForBandwidthToStart() { connect() }
        case .running(let handle):
            if attempt.sends > 0 { recordProgress() }
            guard isPaused else { return }
            isPaused = false
            let code = curl_easy_pause(handle.pointer, CURLPAUSE_CONT)
            if code != CURLE_OK { return abort(with: error(CurlFailure(code, on: handle))) }
            pool?.processPending()
        case .notStarted, .lookingUp, .ended:
            break
        }
    }

    /// Whether the caller has paused the transfer. If so, reading this also registers it to be resumed.
    var isPausedByCaller: Bool {
        guard let pauseSwitch = request.transfer.pauseSwitch else { return false }
        return pauseSwitch.pauses(ObjectIdentifier(self)) { [weak self, loop] in
            loop.execute { [self] in self?.resume() }
        }
    }

    /// Joins the current pool and starts the connect timeout.
    private func connect() {
        do {
            let pool = try ConnectionPool.current(on: loop)
            self.pool = pool
            pool.register(self)
            setDeadline(after: settings.connectTimeout)
            attachToCurl()
            pool.processPendingSoon()
        } catch {
            end(with: self.error(.local, "\(error)"))
        }
    }

    /// Hands the request to libcurl, on a handle from the pool.
    func attachToCurl() {
        if HTTP1Origins.shared.contains(request.url.origin) { settings.forcesHTTP1 = true }
        guard let handle = pool?.attach(self) else { return end(with: error(.local, "libcurl is out of memory")) }
        phase = .running(handle)
    }

    /// Gives up the handle and waits for a DNS lookup, after which ``lookupDidFinish(with:)`` is called.
    func awaitLookup(releasing handle: EasyHandle) {
        pool?.detach(handle, isReusable: false)
        phase = .lookingUp
        pool?.lookups.add(self)
    }

    /// Starts again on another connection. Call it only with proof that the server did not act.
    func restart(releasing handle: EasyHandle) {
        pool?.detach(handle, isReusable: false)
        history.record(.connecting)
        attempt = ConnectionAttempt()
        upload?.task?.cancel()
        upload = nil
        isPaused = false
        setDeadline(after: settings.connectTimeout)
        attachToCurl()
    }

    // MARK: Passing the response to the caller

    /// Gives `reader` the next chunk of the body. That makes room in the buffer, so a paused transfer resumes.
    func read(resuming reader: UnsafeContinuation<Data?, any Error>) {
        loop.preconditionIsCurrent()
        guard download.reader == nil else {
            return reader.resume(throwing: error(.local, "the response's body is already being read"))
        }
        download.reader = reader
        deliver()
        if isPaused { resume() }
    }

    /// Resumes the caller with the response head, or the reader with the next chunk, if that has arrived.
    func deliver() {
        isDeliveryScheduled = false
        if let caller, let result = response() {
            self.caller = nil
            caller.resume(with: result)
        } else if let reader = download.reader, let result = nextChunk() {
            download.reader = nil
            reader.resume(with: result)
        }
    }

    /// What the caller gets, or nil if it must wait. A body that is already complete is returned as bytes.
    private func response() -> Result<RawResponse, any Error>? {
        let body: RawBody
        switch phase {
        case .ended(nil) where request.transfer.connectsOnly: return .success(RawResponse(status: 204))
        case .ended(nil): body = RawBody(download.take())
        case .ended(let error?) where !head.isComplete: return .failure(error)
        case _ where head.isComplete: body = RawBody(stream: ResponseStream(self), length: download.length)
        default: return nil
        }
        var response = RawResponse(status: head.status, headers: Headers(head.lines), body: body)
        response.interim = head.interim
        return .success(response)
    }

    private func nextChunk() -> Result<Data?, any Error>? {
        if !download.unread.isEmpty { return .success(download.take()) }
        guard case .ended(let error) = phase else { return nil }
        return error.map { .failure($0) } ?? .success(nil)
    }

    // MARK: Ending

    func cancel() {
        loop.execute { [self] in
            // Callers that give up before the timeout would otherwise try each dead connection in turn.
            if isReusedConnectionSilent { pool?.retireIdleConnections(to: peer) }
            abort(with: history.sendsStarted == 0 ? request.cancellationBeforeSending : CancellationError())
        }
    }

    /// Ends the transfer from outside the pool's own processing, and lets the pool act on that.
    func abort(with error: any Error) {
        loop.preconditionIsCurrent()
        let pool = pool
        end(with: error)
        pool?.processPending()
    }

    /// Releases the handle and gives the result to whoever waits. Every transfer ends here; later calls do nothing.
    func end(with error: (any Error)?, keepsConnection: Bool = true) {
        switch phase {
        case .ended: return
        case .notStarted, .starting: break
        case .lookingUp: pool?.lookups.remove(self)
        case .running(let handle):
            // The connection may be dead, and libcurl would reuse an HTTP/2 connection whose stream was aborted.
            let isClean = error == nil && keepsConnection
            if !isClean { nq_set_long(handle.pointer, CURLOPT_FORBID_REUSE, 1) }
            pool?.detach(handle, isReusable: isClean && attempt.sends == 1)
        }
        phase = .ended(error)
        giveBackRoom()
        pool?.unregister(self)
        pool = nil
        upload?.task?.cancel()
        upload = nil
        deliver()
    }
}

extension CurlTransfer: Hashable {
    static func == (left: CurlTransfer, right: CurlTransfer) -> Bool { left === right }
    func hash(into hasher: inout Hasher) { hasher.combine(ObjectIdentifier(self)) }
}

/// The state of one attempt by libcurl to connect and send. ``CurlTransfer/restart(releasing:)`` begins a new one.
struct ConnectionAttempt {
    enum Lookup {
        case notAsked
        /// The DNS cache had no answer, so the transfer must wait in ``HostLookups``.
        case wanted
        case done
    }

    var lookup = Lookup.notAsked
    /// How many times the request has started to go out. libcurl sends again when a reused connection closes.
    var sends = 0
    var sendStart = MonotonicTime.never
    /// Whether `publicOnly` rejected one of the host's addresses.
    var hasRefusedAddress = false
    var hasOpenedSocket = false
    /// Whether a transfer that only connects has done so.
    var hasConnected = false
    /// The error for which a callback aborted the transfer. It takes the place of libcurl's own result.
    var abortError: RequestError?
    /// Covers the current connection only.
    var trace = CurlTrace()
    var isConnectionNew = false
    /// The port at our end of the connection that carries the request.
    var localPort = Int32(0)
    /// Whether libcurl chose an idle connection that had already been closed.
    var wasConnectionStale = false
    var hasWriteFailed = false
    var lastProgress = MonotonicTime(0)
    /// The number of bytes of the request body that the peer is known to have acknowledged.
    var acknowledged = Int.min
}
