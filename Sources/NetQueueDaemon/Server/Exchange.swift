import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// A request that a handler answers: its task, the body on its way in, and the reply on its way out.
///
/// Unchecked because it is confined to the loop, where its task also runs whenever it is not inside the handler.
final class Exchange: @unchecked Sendable {
    private let connection: Connection
    private let isHead: Bool
    private let upload: Upload?
    private var download: Download?
    private var task: Task<Void, Never>?
    /// The handler's answer, until the library can take it.
    private var response: RawResponse?
    private var isOver = false
    private(set) var hasReplied = false

    /// Starts the handler. With `framing`, the body has yet to be read.
    init(_ request: ServerRequest, streaming framing: ServerLimits.Framing?, on connection: Connection) {
        self.connection = connection
        isHead = request.method == .head
        upload = framing.map { Upload(framing: $0, headers: request.headers, on: connection) }
        if upload == nil, connection.engine.shortcut?(request, self) == true { return }
        var request = request
        if let upload { request.body = RawBody(stream: upload, length: upload.length) }
        task = Task(executorPreference: connection.engine.loop) { [request, handler = connection.engine.handler] in
            var response: RawResponse
            do {
                response = try await handler(request)
                // A reply of no length is whole as soon as it starts, so its source must end first.
                if response.body.length == 0 { response.body = RawBody(try await response.body.collect(upTo: 0)) }
            } catch {
                response = Problem(error).response
            }
            await self.answer(with: response)
        }
    }

    /// Answers for a shortcut. Any thread may call this; `response` runs on the loop.
    func answer(_ response: @escaping @Sendable () -> RawResponse) {
        connection.engine.loop.execute { [self] in
            guard !isOver else { return }
            self.response = response()
            connection.resume()
        }
    }

    /// Takes the library's next call. Returns false to have the connection closed.
    func advance(with piece: UnsafeRawBufferPointer) -> Bool {
        if let upload {
            switch upload.advance(with: piece) {
            case .wantsMore: return true
            case .complete: break
            case .declined: connection.closesSlowly = true
            case .overflowing: return cutUploadShort()
            }
        }
        guard let response = response.take() else {
            connection.suspend()
            return true
        }
        return reply(with: response)
    }

    /// Tells whatever is still at work that nobody is listening.
    func end() {
        isOver = true
        response = nil
        task.take()?.cancel()
        upload?.fail(with: Upload.cutShort)
        download?.abandon()
    }

    private func answer(with response: RawResponse) async {
        assert(connection.engine.loop.isCurrent)
        guard !isOver else { return }
        // A body that was too large is the cause of whatever the handler made of its stream's error.
        let response = upload?.refusal?.response ?? response
        if response.body.data == nil, PreparedResponse.sendsBody(status: response.status, isHead: isHead) {
            download = Download(on: connection)
        }
        self.response = response
        upload?.decline()
        connection.resume()
        await download?.pump(response.body)
        task = nil
    }

    private func reply(with response: RawResponse) -> Bool {
        hasReplied = true
        if !response.interim.isEmpty, !connection.isHTTP10 {
            guard DirectReply.send(interim: response.interim, to: connection.socket) else { return false }
        }
        let isLast = connection.engine.isWindingDown
        if let prepared = PreparedResponse(response, isHead: isHead, from: download, isLast: isLast) {
            return connection.queue(prepared, hasMore: download != nil)
        }
        download?.abandon()
        let problem = Problem(status: 502, detail: "the reply has a status or a header that HTTP does not allow")
        return PreparedResponse(problem.response).map { connection.queue($0) } ?? false
    }

    /// The library takes no reply in mid-upload, so this one goes around it.
    private func cutUploadShort() -> Bool {
        guard let last = response ?? upload?.refusal?.response else { return false }
        hasReplied = true
        connection.closesSlowly = true
        DirectReply.send(last: last, to: connection.socket)
        return false
    }
}
