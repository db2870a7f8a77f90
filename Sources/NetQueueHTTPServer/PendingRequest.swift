import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// A request that a handler answers: its task, the body on its way in, and the reply on its way out.
///
/// Unchecked because it is confined to the loop, where its task also runs whenever it is not inside the handler.
final class PendingRequest: @unchecked Sendable {
    private let connection: ServerConnection
    private let isHead: Bool
    private let upload: RequestBodyStream?
    private var download: ResponseBodyPump?
    private var task: Task<Void, Never>?
    /// The handler's answer, until the library can take it.
    private var response: RawResponse?
    private var isOver = false
    private(set) var hasReplied = false

    init(on connection: ServerConnection, isHead: Bool, upload: RequestBodyStream?, task: Task<Void, Never>?) {
        self.connection = connection
        self.isHead = isHead
        self.upload = upload
        self.task = task
    }

    /// Gets the response from `respond` in a task on the event loop, which then goes on to stream its body.
    func startTask(_ respond: @escaping @Sendable () async throws -> RawResponse) {
        task = Task(executorPreference: connection.engine.loop) {
            var response: RawResponse
            do {
                response = try await respond()
                // A response of length zero is complete as soon as its head is sent, so its source must end first.
                if response.body.length == 0 { response.body = RawBody(try await response.body.collect(upTo: 0)) }
            } catch {
                response = HTTPProblem(error).response
            }
            self.answer(with: response, mayStream: true)
            await self.download?.pump(response.body)
            self.task = nil
        }
    }

    /// Takes the handler's response, and resumes the connection so that libmicrohttpd asks for it.
    func answer(with response: RawResponse, mayStream: Bool = false) {
        assert(connection.engine.loop.isCurrent)
        guard !isOver else { return }
        // If the body was too large, the 413 replaces whatever the handler made of its stream's error.
        let response = upload?.refusal?.response ?? response
        if mayStream, response.body.data == nil, PreparedResponse.sendsBody(status: response.status, isHead: isHead) {
            download = ResponseBodyPump(on: connection)
        }
        self.response = response
        upload?.decline()
        connection.resume()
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
        upload?.fail(with: RequestBodyStream.cutShort)
        download?.abandon()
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
        let problem = HTTPProblem(status: 502, detail: "the reply has a status or a header that HTTP does not allow")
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
