import Foundation
import FoundationNetworking
import NetQueueCore
import Synchronization

/// Sends requests with `URLSession`, for apps that already rely on its configuration or its `URLProtocol`s.
///
///     let client = try Client("https://shop.example") { Use(URLSessionTransport()) }
///
/// It is slower than the default transport and links ICU. It holds each body in memory, joins repeated request headers
/// and adds some of its own. It refuses a request that needs a proxy, certificates or a public address of its own.
public final class URLSessionTransport: Transport {
    private let session: URLSession
    private let delegate = SessionDelegate()

    /// Makes a transport. The configuration's cache, cookies and credentials are not used, since a client has its own.
    public init(configuration: URLSessionConfiguration = .ephemeral) {
        let configuration = configuration.copy() as? URLSessionConfiguration ?? configuration
        configuration.urlCache = nil
        configuration.httpCookieStorage = nil
        configuration.httpShouldSetCookies = false
        configuration.urlCredentialStorage = nil
        session = URLSession(configuration: configuration, delegate: delegate, delegateQueue: nil)
    }

    deinit { session.finishTasksAndInvalidate() }

    /// Sends one request and returns its whole response.
    public func send(_ request: RawRequest) async throws -> RawResponse {
        let task = session.dataTask(with: try await URLRequest(request))
        do {
            let (head, body) = try await delegate.run(task, onProgress: request.transfer.onProgress)
            return RawResponse(head, body: body)
        } catch let error as URLError {
            try Task.checkCancellation()
            throw RequestError(error, request: request)
        }
    }
}

extension URLRequest {
    fileprivate init(_ request: RawRequest) async throws {
        let transfer = request.transfer
        guard transfer.proxy == nil, transfer.caFile == nil, transfer.clientCertificate == nil, !transfer.publicOnly,
            !transfer.usesFreshConnection, !transfer.connectsOnly
        else {
            throw RequestError(
                .invalidRequest, "URLSession cannot honour a proxy, certificates, publicOnly or atMostOnce",
                request: request)
        }
        guard let url = URL(string: request.url.description) else {
            throw RequestError(.invalidRequest, "URLSession cannot read the URL", request: request)
        }
        self.init(
            url: url, cachePolicy: .reloadIgnoringLocalCacheData, timeoutInterval: min(transfer.timeout.seconds, 1e6))
        httpMethod = request.method.rawValue
        for header in request.headers { addValue(header.value, forHTTPHeaderField: header.name.rawValue) }
        if request.body.length != 0 { httpBody = try await request.body.collect(upTo: Limits.requestBody) }
    }
}

extension RawResponse {
    fileprivate init(_ head: HTTPURLResponse, body: Data) {
        var headers = Headers()
        for case (let name as String, let value as String) in head.allHeaderFields {
            let name = Header.Name(name)
            for line in name == .setCookie ? Self.cookies(in: value) : [value] { headers.append(Header(name, line)) }
        }
        // URLSession has already decoded the body, and cannot be told not to.
        if headers.contains(.contentEncoding) {
            headers.removeAll { $0.name == .contentEncoding || $0.name == .contentLength }
        }
        self.init(status: head.statusCode, headers: headers, body: RawBody(body))
    }

    /// Splits the `Set-Cookie` lines that URLSession joined with commas. A comma in a date is not followed by "name=".
    private static func cookies(in joined: String) -> [String] {
        joined.fields(separatedBy: ",").reduce(into: []) { lines, piece in
            if piece.cut(at: "=")?.before.trimmed.isToken != true, let last = lines.popLast() {
                lines.append(last + "," + piece)
            } else {
                lines.append(piece.trimmed)
            }
        }
    }
}

extension RequestError {
    fileprivate init(_ error: URLError, request: RawRequest) {
        let (kind, message): (Kind, String) =
            switch error.code {
            case .cannotFindHost, .dnsLookupFailed: (.offline, "the host was not found")
            case .cannotConnectToHost, .notConnectedToInternet: (.offline, "could not connect")
            case .serverCertificateUntrusted, .serverCertificateHasBadDate, .serverCertificateHasUnknownRoot,
                .serverCertificateNotYetValid:
                (.untrusted, "the certificate does not verify")
            case .timedOut: (.timedOut, "timed out")
            default: (.connectionLost, "URLSession failed with code \(error.code.rawValue)")
            }
        self.init(kind, message, request: request, mayHaveBeenSent: kind != .offline && kind != .untrusted)
    }
}

/// Collects each task's response, and leaves redirects and authentication to the client.
private final class SessionDelegate: NSObject, URLSessionDataDelegate, Sendable {
    typealias Reply = (head: HTTPURLResponse, body: Data)

    private struct TaskState {
        let continuation: CheckedContinuation<Reply, any Error>
        let onProgress: (@Sendable (TransferProgress) -> Void)?
        var progress = TransferProgress()
        var body = Data()
    }

    private let states = Mutex<[Int: TaskState]>([:])

    func run(_ task: URLSessionTask, onProgress: (@Sendable (TransferProgress) -> Void)?) async throws -> Reply {
        try await withTaskCancellationHandler {
            try await withCheckedThrowingContinuation { continuation in
                states.withLock {
                    $0[task.taskIdentifier] = TaskState(continuation: continuation, onProgress: onProgress)
                }
                if Task.isCancelled { finish(task, error: CancellationError()) } else { task.resume() }
            }
        } onCancel: {
            finish(task, error: CancellationError())
            task.cancel()
        }
    }

    func urlSession(_ session: URLSession, dataTask: URLSessionDataTask, didReceive data: Data) {
        let expected = dataTask.response?.expectedContentLength ?? -1
        updateProgress(dataTask) { state in
            state.body.append(data)
            state.progress.received += data.count
            state.progress.totalToReceive = expected < 0 ? nil : Int(expected)
        }
    }

    func urlSession(
        _ session: URLSession, task: URLSessionTask, didSendBodyData bytesSent: Int64, totalBytesSent: Int64,
        totalBytesExpectedToSend: Int64
    ) {
        updateProgress(task) { state in
            state.progress.sent = Int(totalBytesSent)
            state.progress.totalToSend = totalBytesExpectedToSend < 0 ? nil : Int(totalBytesExpectedToSend)
        }
    }

    func urlSession(
        _ session: URLSession, task: URLSessionTask, willPerformHTTPRedirection response: HTTPURLResponse,
        newRequest request: URLRequest, completionHandler: @escaping @Sendable (URLRequest?) -> Void
    ) {
        completionHandler(nil)
    }

    /// URLSession would wait for a credential. The 401 is the response, and the client decides what follows.
    func urlSession(
        _ session: URLSession, task: URLSessionTask, didReceive challenge: URLAuthenticationChallenge,
        completionHandler: @escaping @Sendable (URLSession.AuthChallengeDisposition, URLCredential?) -> Void
    ) {
        finish(task, error: nil)
        completionHandler(.cancelAuthenticationChallenge, nil)
    }

    func urlSession(_ session: URLSession, task: URLSessionTask, didCompleteWithError error: (any Error)?) {
        finish(task, error: error)
    }

    private func updateProgress(_ task: URLSessionTask, _ change: (inout TaskState) -> Void) {
        let update = states.withLock { states in
            guard var state = states.removeValue(forKey: task.taskIdentifier) else { return TaskState?.none }
            change(&state)
            states[task.taskIdentifier] = state
            return state
        }
        if let update { update.onProgress?(update.progress) }
    }

    private func finish(_ task: URLSessionTask, error: (any Error)?) {
        guard let state = states.withLock({ $0.removeValue(forKey: task.taskIdentifier) }) else { return }
        if error == nil, let head = task.response as? HTTPURLResponse {
            state.continuation.resume(returning: (head, state.body))
        } else {
            state.continuation.resume(throwing: error ?? URLError(.badServerResponse))
        }
    }
}
