internal import CCurl
import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// One request and its response, from the first DNS lookup to the last byte read.
///
/// Unchecked because libcurl's callbacks confine it to the loop's thread. Only ``wait(_:)`` and ``cancel()`` may be
/// called from elsewhere.
final class Transfer: @unchecked Sendable {
    enum Phase {
        case notStarted
        /// The brake was on from the start.
        case held
        case lookingUp
        case running(EasyHandle)
        case ended((any Error)?)
    }

    /// About what TCP sends without waiting for an acknowledgement.
    private static let largestUnwatchedUpload = 8 << 10

    let request: RawRequest
    let framing: Framing
    let loop: EventLoop

    private(set) var phase = Phase.notStarted
    private(set) var pool: ConnectionPool?
    private var caller: UnsafeContinuation<RawResponse, any Error>?
    private(set) var settings: ConnectionSettings
    /// The proxy in use. One from the environment is known once libcurl has chosen it.
    var proxy: ProxyAddress?
    var history = SendHistory()
    /// How many times the request was sent again after the server refused it.
    var resends = 0
    var attempt = Attempt()
    var head = ResponseHead()
    var upload: Upload?
    var download = Download()
    var progress = TransferProgress()
    var deadline = Tick.never
    /// Whether a callback has told libcurl to wait for the caller.
    var isPaused = false
    var hasNews = false

    init(_ request: RawRequest) throws(RequestError) {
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
        settings = ConnectionSettings(request.transfer)
        framing = Framing(of: request)
        proxy = ProxyAddress(settings.proxy)
    }

    /// Runs `begin` on the loop and waits for what it promises. Cancelling the task ends the transfer.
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

    func cancel() { loop.execute { self.abort(with: CancellationError()) } }

    func start(resuming caller: UnsafeContinuation<RawResponse, any Error>) {
        self.caller = caller
        guard case .notStarted = phase else { return deliver() }
        phase = .held
        proceed()
    }

    func read(resuming reader: UnsafeContinuation<Data?, any Error>) {
        guard download.reader == nil else {
            return reader.resume(throwing: error(.local, "the response's body is already being read"))
        }
        download.reader = reader
        deliver()
        if isPaused { proceed() }
    }

    /// Goes on after a wait for the caller. The callbacks pause again if there is still reason to.
    func proceed() {
        if isBraked { return }
        // libcurl may have ended the transfer without that being known here yet.
        if isPaused { pool?.collectFinished() }
        switch phase {
        case .held:
            connect()
        case .running(let handle):
            if attempt.sends > 0 { noteProgress() }
            guard isPaused else { return }
            isPaused = false
            let code = curl_easy_pause(handle.pointer, CURLPAUSE_CONT)
            if code != CURLE_OK { return abort(with: error(CurlFailure(code, on: handle))) }
            pool?.settle()
        case .notStarted, .lookingUp, .ended:
            break
        }
    }

    func abort(with error: any Error) {
        let pool = pool
        end(with: error)
        pool?.settle()
    }

    /// Whether the brake is on. A transfer that finds it so proceeds when it is released.
    var isBraked: Bool {
        guard let brake = request.transfer.brake else { return false }
        return brake.holds(ObjectIdentifier(self)) { [weak self, loop] in loop.execute { [self] in self?.proceed() } }
    }

    func allow(_ time: Duration) {
        deadline = .now + min(max(time, .zero), .longest).milliseconds
        pool?.checkDeadlines(by: deadline)
    }

    var timeoutMilliseconds: Int { min(max(request.transfer.timeout, .zero), .longest).milliseconds }

    /// Whether a body may still be on its way out of the kernel, where no callback reports on it.
    var isWatchingUpload: Bool { !head.isComplete && request.body.length ?? .max > Self.largestUnwatchedUpload }

    func noteProgress() {
        attempt.lastProgress = .now
        allowRestOfTimeout()
    }

    /// Sets the deadline for the next look at the transfer, and returns whether any of `timeout` is left.
    @discardableResult
    func allowRestOfTimeout() -> Bool {
        let now = Tick.now
        // Once libcurl 7.88 has the whole of an HTTP/2 response it reads no more, not even the reset that ends the
        // upload. So an upload that has stopped by then is not waited for.
        let isAnswered = attempt.trace.stream != nil && download.received == download.length
        deadline = attempt.lastProgress + (isAnswered ? min(timeoutMilliseconds, 1000) : timeoutMilliseconds)
        if isWatchingUpload { deadline = min(deadline, now + min(timeoutMilliseconds / 4 + 1, 1000)) }
        pool?.checkDeadlines(by: deadline)
        return deadline > now
    }

    /// Gives whoever is waiting what has arrived.
    func deliver() {
        hasNews = false
        if let caller, let result = response() {
            self.caller = nil
            caller.resume(with: result)
        } else if let reader = download.reader, let result = nextChunk() {
            download.reader = nil
            reader.resume(with: result)
        }
    }

    /// Hands the request to libcurl.
    func run() {
        if HTTP1Origins.shared.contains(request.url.origin) { settings.forcesHTTP1 = true }
        guard let handle = pool?.attach(self) else { return end(with: error(.local, "libcurl is out of memory")) }
        phase = .running(handle)
    }

    func awaitLookup(releasing handle: EasyHandle) {
        pool?.detach(handle, isReusable: false)
        phase = .lookingUp
        pool?.lookups.add(self)
    }

    /// Starts over on another connection, after proof that the server did not act.
    func startOver(releasing handle: EasyHandle) {
        pool?.detach(handle, isReusable: false)
        history.record(.connecting)
        attempt = Attempt()
        upload?.task?.cancel()
        upload = nil
        isPaused = false
        allow(settings.connectTimeout)
        run()
    }

    func end(with error: (any Error)?, keepsConnection: Bool = true) {
        switch phase {
        case .ended: return
        case .notStarted, .held: break
        case .lookingUp: pool?.lookups.remove(self)
        case .running(let handle):
            // The link may be dead, and libcurl would keep an HTTP/2 connection whose stream was cut off.
            let isClean = error == nil && keepsConnection
            if !isClean { nq_set_long(handle.pointer, CURLOPT_FORBID_REUSE, 1) }
            pool?.detach(handle, isReusable: isClean && attempt.sends == 1)
        }
        phase = .ended(error)
        pool?.dismiss(self)
        pool = nil
        upload?.task?.cancel()
        upload = nil
        deliver()
    }

    private func connect() {
        do {
            let pool = try ConnectionPool.current(on: loop)
            self.pool = pool
            pool.admit(self)
            allow(settings.connectTimeout)
            run()
            pool.settle()
        } catch {
            end(with: self.error(.local, "\(error)"))
        }
    }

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
}

extension Transfer: Hashable {
    static func == (left: Transfer, right: Transfer) -> Bool { left === right }
    func hash(into hasher: inout Hasher) { hasher.combine(ObjectIdentifier(self)) }
}
