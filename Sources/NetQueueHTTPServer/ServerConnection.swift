internal import CMicroHTTPD
import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem

/// One client's connection: it reads each request, calls the handler and queues the response.
///
/// libmicrohttpd calls ``advance(method:version:chunk:)`` once with the head, once for each chunk of the body, once at
/// the end, and again after each suspension. A response can be queued only in the first call or the last.
///
/// `@unchecked Sendable` because it is confined to the event loop.
final class ServerConnection: @unchecked Sendable {
    private enum Stage {
        case idle
        /// The target is nil if it is not UTF-8.
        case readingHead(target: String?)
        case bufferingBody
        case handling(PendingRequest)
        /// The whole response is queued in libmicrohttpd.
        case responding
    }

    let socket: Int32
    let driver: MicroHTTPDriver
    private(set) var isHTTP10 = false
    private var requestCount = 0
    /// Set when the client may still be sending as the connection ends.
    var needsLingeringClose = false

    private let client: ClientSocket
    private var handle: OpaquePointer?
    private var stage = Stage.idle
    /// The request whose body is being buffered. As a payload of `stage`, every look at that would copy it.
    private var bufferedRequest: ServerRequest?
    private var bufferedBody = Data()
    private var isSuspended = false
    private var isAborted = false
    private var closesAfterResponse = false
    private var idleSince = TimerQueue.uptime

    init(socket: Int32, isTCP: Bool, driver: MicroHTTPDriver) {
        self.socket = socket
        self.driver = driver
        client = ClientSocket(socket: socket, isTCP: isTCP)
    }

    var isNew: Bool { requestCount == 0 }
    var isIdle: Bool { if case .idle = stage { true } else { false } }

    /// From when the connection may be closed to make room for another, or nil if a request has been read and not
    /// answered. One that has been used gets longer, since its client is more likely to send again.
    var closableFrom: Duration? {
        guard handle != nil, !isAborted else { return nil }
        return switch stage {
        case .idle: idleSince + (isNew ? .milliseconds(250) : .seconds(1))
        case .readingHead: idleSince + .seconds(1)
        case .bufferingBody, .handling, .responding: nil
        }
    }

    // MARK: Callbacks from libmicrohttpd

    func didOpen(as handle: OpaquePointer) {
        self.handle = handle
        // libmicrohttpd does not notice a hang-up on a suspended connection, so the loop watches for it. The watch
        // lasts as long as the connection, so a request needs no system call for it.
        do {
            try driver.loop.watch(socket, for: client.isTCP ? .peerClosed : []) { _ in self.didHangUp() }
        } catch {
            abort()
        }
    }

    func begin(target: UnsafePointer<CChar>) {
        requestCount += 1
        idleSince = TimerQueue.uptime
        stage = .readingHead(target: String(validatingCString: target))
        // libmicrohttpd would next parse the query into its pool, where a few hundred parameters do not fit. The
        // target is in its own writable buffer, so the query is truncated there once it has been copied.
        if let mark = strchr(target, Int32(UInt8(ascii: "?"))), mark[1] != 0 { mark[1] = 0 }
    }

    /// Returns false to have the connection closed.
    func advance(method: UnsafePointer<CChar>, version: UnsafePointer<CChar>, chunk: UnsafeRawBufferPointer) -> Bool {
        driver.loop.preconditionIsCurrent()
        if isAborted { return false }
        switch stage {
        case .readingHead(let target):
            isHTTP10 = strcmp(version, "HTTP/1.0") == 0
            return readHead(HTTPMethod(rawValue: String(cString: method)), target)
        case .bufferingBody where !chunk.isEmpty:
            if bufferedBody.isEmpty {
                bufferedBody = Data(buffer: chunk.assumingMemoryBound(to: UInt8.self))
            } else {
                bufferedBody.append(contentsOf: chunk)
            }
            return true
        case .bufferingBody:
            guard var request = bufferedRequest.take() else { return false }
            if !bufferedBody.isEmpty { request.body = RawBody(exchange(&bufferedBody, with: Data())) }
            return callHandler(with: request, streaming: nil)
        case .handling(let pending):
            return pending.advance(with: chunk)
        case .idle, .responding:
            return false
        }
    }

    /// Ends the current request, whether or not it was answered.
    func end(timedOut: Bool) {
        var isUnanswered = true
        switch stage {
        case .handling(let pending):
            isUnanswered = !pending.hasResponded
            pending.end()
        case .idle, .responding: isUnanswered = false
        case .readingHead, .bufferingBody:
            bufferedRequest = nil
            bufferedBody = Data()
        }
        if timedOut, isUnanswered { DirectResponse.send(last: driver.limits.requestTimeout.response, to: socket) }
        stage = .idle
        idleSince = TimerQueue.uptime
        if closesAfterResponse || driver.isShuttingDown, !needsLingeringClose { abort() }
    }

    func willClose() {
        end(timedOut: false)
        handle = nil
        ConnectionBudget.shared.remove(self)
        client.invalidate()
        driver.loop.unwatch(socket)
        // Unread input means that libmicrohttpd refused the request itself, for example for an oversized head.
        if !isAborted, nq_has_unread_input(socket) { needsLingeringClose = true }
        if needsLingeringClose { LingeringClose.begin(fcntl(socket, F_DUPFD_CLOEXEC, 0), on: driver.loop) }
    }

    // MARK: Responding

    /// The request with this number, if it is still being answered.
    func pendingRequest(numbered number: Int) -> PendingRequest? {
        driver.loop.preconditionIsCurrent()
        return if number == requestCount, case .handling(let pending) = stage { pending } else { nil }
    }

    /// Passes a response to libmicrohttpd. With `hasMore`, the pending request stays to stream the body.
    func queue(_ response: PreparedResponse, hasMore: Bool = false) -> Bool {
        // If the head did not fit in the pool, libmicrohttpd would close the connection without a response.
        if response.headSize > ServerLimits.alwaysFittingHeadSize {
            let room = max(0, MicroHTTPDriver.poolSize - nq_pool_taken_by_request(handle))
            guard response.headSize <= room else {
                if case .handling(let pending) = stage { pending.end() }
                var refusal = ServerLimits.responseHeadTooLarge(status: Int(response.status), room: room).response
                // It takes the place of a relayed response, so it must not pass for the upstream's own.
                refusal.headers["Netqueue-Error"] = "true"
                return PreparedResponse(refusal).map { queue($0) } ?? false
            }
        }
        if !hasMore { stage = .responding }
        return response.queue(on: handle)
    }

    func queue(_ problem: HTTPProblem) -> Bool { PreparedResponse(problem.response).map { queue($0) } ?? false }

    /// Stops libmicrohttpd from polling the connection. Only call this from one of its callbacks.
    func suspend() {
        guard !isSuspended, let handle else { return }
        isSuspended = true
        MHD_suspend_connection(handle)
    }

    func resume() {
        driver.loop.preconditionIsCurrent()
        guard isSuspended, let handle else { return }
        isSuspended = false
        MHD_resume_connection(handle)
        driver.runSoon()
    }

    /// Ends the connection now. What was already sent still arrives.
    func abort() {
        driver.loop.preconditionIsCurrent()
        guard !isAborted, handle != nil else { return }
        isAborted = true
        if case .handling(let pending) = stage { pending.end() }
        // libmicrohttpd sees this as a hang-up, and closes the socket in its next run.
        shutdown(socket, Int32(SHUT_RDWR))
        resume()
    }

    /// Checks the head against the limits. A small body is then buffered; any other streams to the handler.
    private func readHead(_ method: HTTPMethod, _ target: String?) -> Bool {
        do throws(HTTPProblem) {
            guard let target else { throw ServerLimits.targetNotUTF8 }
            var request = ServerRequest(
                method: method, target: target, headers: driver.headerReader.read(from: handle), client: client)
            let length = try driver.limits.bodyLength(of: request)
            guard let length, length <= ServerLimits.maxBufferedBody else {
                let stream = RequestBodyStream(length: length, headers: request.headers, on: self)
                request.body = RawBody(stream: stream, length: length)
                return callHandler(with: request, streaming: stream)
            }
            bufferedRequest = request
            stage = .bufferingBody
            return true
        } catch {
            // After a response to the head alone, libmicrohttpd closes the connection without reading the body.
            needsLingeringClose = true
            return queue(error)
        }
    }

    /// With `requestBody`, the body has yet to be read, and the handler gets it as a stream.
    private func callHandler(with request: ServerRequest, streaming requestBody: RequestBodyStream?) -> Bool {
        let isHead = request.method == .head
        switch driver.handler(request, Responder(connection: self, requestNumber: requestCount)) {
        case .ready(let response):
            // libmicrohttpd closes the connection after a response that comes before the body was read.
            if requestBody != nil { needsLingeringClose = true }
            requestBody?.discard()
            return queue(response)
        case .later(let task):
            stage = .handling(PendingRequest(on: self, isHead: isHead, requestBody: requestBody, task: task))
        case .task(let respond):
            let pending = PendingRequest(on: self, isHead: isHead, requestBody: requestBody, task: nil)
            pending.startTask(respond)
            stage = .handling(pending)
        }
        suspend()
        return true
    }

    private func didHangUp() {
        // The event may be stale, from an earlier socket with the same descriptor number.
        guard client.hasLeft else { return }
        driver.loop.unwatch(socket)
        // A client that only half-closed still gets its response, if that is ready at once.
        driver.run()
        if case .responding = stage { closesAfterResponse = true } else { abort() }
    }
}

/// A request whose response was not ready at once. It holds the handler's task and the two body streams, while its
/// ``ServerConnection`` is suspended.
///
/// `@unchecked Sendable` because it is confined to the event loop, which is also its task's executor.
final class PendingRequest: @unchecked Sendable {
    private let connection: ServerConnection
    private let isHead: Bool
    private let requestBody: RequestBodyStream?
    private var responseBody: ResponseBodyPump?
    private var task: Task<Void, Never>?
    /// The handler's response, kept until libmicrohttpd's next callback.
    private var response: RawResponse?
    private var hasEnded = false
    private(set) var hasResponded = false

    init(on connection: ServerConnection, isHead: Bool, requestBody: RequestBodyStream?, task: Task<Void, Never>?) {
        self.connection = connection
        self.isHead = isHead
        self.requestBody = requestBody
        self.task = task
    }

    /// Gets the response from `respond` in a task on the event loop, which then goes on to stream its body.
    func startTask(_ respond: @escaping @Sendable () async throws -> RawResponse) {
        guard !hasEnded else { return }
        task = Task(executorPreference: connection.driver.loop) {
            var response: RawResponse
            do {
                response = try await respond()
                // A response of length zero is complete as soon as its head is sent, so its source must end first.
                if response.body.length == 0 { response.body = RawBody(try await response.body.collect(upTo: 0)) }
            } catch {
                response = HTTPProblem(error).response
            }
            self.answer(with: response, mayStream: true)
            await self.responseBody?.pump(response.body)
            self.task = nil
        }
    }

    /// Takes the handler's response, and resumes the connection so that libmicrohttpd asks for it.
    func answer(with response: RawResponse, mayStream: Bool = false) {
        connection.driver.loop.preconditionIsCurrent()
        guard !hasEnded else { return }
        // If the body was too large, the 413 replaces whatever the handler made of its stream's error.
        let response = requestBody?.refusal?.response ?? response
        if mayStream, response.body.data == nil, PreparedResponse.sendsBody(status: response.status, isHead: isHead) {
            responseBody = ResponseBodyPump(on: connection)
        }
        self.response = response
        requestBody?.discard()
        connection.resume()
    }

    /// Handles a callback from libmicrohttpd. Returns false to have the connection closed.
    func advance(with chunk: UnsafeRawBufferPointer) -> Bool {
        if let requestBody {
            switch requestBody.advance(with: chunk) {
            case .readMore: return true
            case .complete: break
            case .respondWithoutReading: connection.needsLingeringClose = true
            case .respondAndClose: return respondDuringUpload()
            }
        }
        guard let response = response.take() else {
            connection.suspend()
            return true
        }
        return queue(response)
    }

    /// Cancels the task and both streams, because the request has ended or the client has gone.
    func end() {
        hasEnded = true
        response = nil
        task.take()?.cancel()
        requestBody?.fail(with: RequestBodyStream.truncated)
        responseBody?.cancel()
    }

    private func queue(_ response: RawResponse) -> Bool {
        hasResponded = true
        if !response.interim.isEmpty, !connection.isHTTP10 {
            guard DirectResponse.send(interim: response.interim, to: connection.socket) else { return false }
        }
        let isLast = connection.driver.isShuttingDown
        if let prepared = PreparedResponse(response, isHead: isHead, from: responseBody, isLast: isLast) {
            return connection.queue(prepared, hasMore: responseBody != nil)
        }
        responseBody?.cancel()
        let problem = HTTPProblem(status: 502, detail: "the reply has a status or a header that HTTP does not allow")
        return connection.queue(problem)
    }

    /// libmicrohttpd cannot queue a response in the middle of an upload, so this writes it to the socket.
    private func respondDuringUpload() -> Bool {
        guard let last = response ?? requestBody?.refusal?.response else { return false }
        hasResponded = true
        connection.needsLingeringClose = true
        DirectResponse.send(last: last, to: connection.socket)
        return false
    }
}
