internal import CMicroHTTPD
import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem

/// One client's connection, and the stage that its current request has reached. Confined to the loop.
///
/// libmicrohttpd calls ``advance(method:version:piece:)`` once with the head, once for each piece of the body, and
/// once at the end; and again after each suspension. A reply can be queued only in the first call or the last.
final class ServerConnection: @unchecked Sendable {
    private enum Stage {
        case idle
        /// The target is nil if it is not text.
        case readingHead(target: String?)
        case collectingBody(ServerRequest)
        case handling(PendingRequest)
        /// The library has the whole reply.
        case replying
    }

    let socket: Int32
    let engine: MicroHTTPDriver
    private(set) var isHTTP10 = false
    /// How many requests have begun on this connection.
    private var requestCount = 0
    /// Set when the client may still be sending as the connection ends.
    var closesSlowly = false

    private let caller: ClientSocket
    private var handle: OpaquePointer?
    private var stage = Stage.idle
    private var collected = Data()
    private var isSuspended = false
    private var isAborted = false
    private var endsAfterReply = false

    init(socket: Int32, isTCP: Bool, engine: MicroHTTPDriver) {
        self.socket = socket
        self.engine = engine
        caller = ClientSocket(socket: socket, leavesByHalfClosing: isTCP)
    }

    var isNew: Bool { requestCount == 0 }
    var isIdle: Bool { if case .idle = stage { true } else { false } }

    // MARK: What the library reports

    func didOpen(as handle: OpaquePointer) {
        self.handle = handle
        // The library is deaf to a suspended connection. One watch for the connection's life costs requests nothing.
        do {
            try engine.loop.watch(socket, for: caller.leavesByHalfClosing ? .peerClosed : []) { _ in self.didHangUp() }
        } catch {
            abort()
        }
    }

    func begin(target: UnsafePointer<CChar>) {
        requestCount += 1
        stage = .readingHead(target: RequestHead.takeTarget(target))
    }

    /// Returns false to have the connection closed.
    func advance(method: UnsafePointer<CChar>, version: UnsafePointer<CChar>, piece: UnsafeRawBufferPointer) -> Bool {
        if isAborted { return false }
        switch stage {
        case .readingHead(let target):
            isHTTP10 = strcmp(version, "HTTP/1.0") == 0
            return admit(HTTPMethod(rawValue: String(cString: method)), target)
        case .collectingBody where !piece.isEmpty:
            if collected.isEmpty {
                collected = Data(buffer: piece.assumingMemoryBound(to: UInt8.self))
            } else {
                collected.append(contentsOf: piece)
            }
            return true
        case .collectingBody(var request):
            if !collected.isEmpty { request.body = RawBody(exchange(&collected, with: Data())) }
            return callHandler(with: request, streaming: nil)
        case .handling(let exchange):
            return exchange.advance(with: piece)
        case .idle, .replying:
            return false
        }
    }

    /// The request is over, whether or not it was answered.
    func end(timedOut: Bool) {
        var isUnanswered = true
        switch stage {
        case .handling(let exchange):
            isUnanswered = !exchange.hasReplied
            exchange.end()
        case .idle, .replying: isUnanswered = false
        case .readingHead, .collectingBody: collected = Data()
        }
        if timedOut, isUnanswered { DirectReply.send(last: engine.limits.tooSlow.response, to: socket) }
        stage = .idle
        if endsAfterReply || engine.isWindingDown, !closesSlowly { abort() }
    }

    func willClose() {
        end(timedOut: false)
        handle = nil
        caller.forget()
        engine.loop.unwatch(socket)
        // Unread input means that the library refused the request itself, as it does a head that outgrows its pool.
        if !isAborted, nq_has_unread_input(socket) { closesSlowly = true }
        if closesSlowly { LingeringClose.begin(fcntl(socket, F_DUPFD_CLOEXEC, 0), on: engine.loop) }
    }

    // MARK: What a request asks of it

    /// The request with this number, if it is still being answered.
    func pendingRequest(numbered number: Int) -> PendingRequest? {
        if number == requestCount, case .handling(let pending) = stage { pending } else { nil }
    }

    /// Hands the library a reply. If it has more to come, the exchange stays to supply it.
    func queue(_ response: PreparedResponse, hasMore: Bool = false) -> Bool {
        // The library would drop the connection without a word.
        if response.headSize > ServerLimits.headThatAlwaysFits, case let room = roomForReplyHead,
            response.headSize > room
        {
            if case .handling(let exchange) = stage { exchange.end() }
            stage = .replying
            let problem = ServerLimits.replyHeadTooLarge(status: Int(response.status), room: room)
            return PreparedResponse(problem.response)?.queue(on: handle) ?? false
        }
        if !hasMore { stage = .replying }
        return response.queue(on: handle)
    }

    /// Has the library leave the connection alone. Only call this from one of its callbacks.
    func suspend() {
        guard !isSuspended, let handle else { return }
        isSuspended = true
        MHD_suspend_connection(handle)
    }

    func resume() {
        guard isSuspended, let handle else { return }
        isSuspended = false
        MHD_resume_connection(handle)
        engine.runSoon()
    }

    /// Ends the connection now. What was already sent still arrives.
    func abort() {
        guard !isAborted, handle != nil else { return }
        isAborted = true
        if case .handling(let exchange) = stage { exchange.end() }
        // The library sees this as a hang-up, and closes the socket in its next run.
        shutdown(socket, Int32(SHUT_RDWR))
        resume()
    }

    private var roomForReplyHead: Int { max(0, MicroHTTPDriver.poolSize - nq_pool_taken_by_request(handle)) }

    private func admit(_ method: HTTPMethod, _ target: String?) -> Bool {
        do throws(HTTPProblem) {
            guard let target else { throw ServerLimits.targetNotText }
            let request = ServerRequest(
                method: method, target: target, headers: RequestHead.headers(of: handle), caller: caller)
            let framing = try engine.limits.framing(of: request)
            guard case .length(...ServerLimits.bodyInMemory) = framing else {
                return callHandler(with: request, streaming: framing)
            }
            stage = .collectingBody(request)
            return true
        } catch {
            // A reply this early makes the library close the connection without reading the body.
            closesSlowly = true
            return PreparedResponse(error.response).map { queue($0) } ?? false
        }
    }

    /// Calls the handler. With `framing`, the body has yet to be read, and the handler gets it as a stream.
    private func callHandler(with request: ServerRequest, streaming framing: ServerLimits.Framing?) -> Bool {
        let upload = framing.map { RequestBodyStream(framing: $0, headers: request.headers, on: self) }
        var request = request
        if let upload { request.body = RawBody(stream: upload, length: upload.length) }
        let isHead = request.method == .head

        switch engine.handler(request, Responder(connection: self, requestNumber: requestCount)) {
        case .ready(let response):
            if let upload {
                // libmicrohttpd closes the connection after a response that comes before the body was read.
                upload.decline()
                closesSlowly = true
            }
            return queue(response)
        case .later(let task):
            stage = .handling(PendingRequest(on: self, isHead: isHead, upload: upload, task: task))
        case .task(let respond):
            let pending = PendingRequest(on: self, isHead: isHead, upload: upload, task: nil)
            pending.startTask(respond)
            stage = .handling(pending)
        }
        suspend()
        return true
    }

    private func didHangUp() {
        // The event may be left over from an earlier socket that had this number.
        guard caller.hasLeft else { return }
        engine.loop.unwatch(socket)
        // A client that has only stopped sending may be owed a reply that needs no waiting.
        engine.run()
        if case .replying = stage { endsAfterReply = true } else { abort() }
    }
}
