import Foundation
import FoundationNetworking
import NetQueueCore
import Synchronization

/// Collects each task's response, and leaves redirects and authentication to the client.
final class SessionDelegate: NSObject, URLSessionDataDelegate, Sendable {
    typealias Reply = (head: HTTPURLResponse, body: Data)

    private struct Exchange {
        let continuation: CheckedContinuation<Reply, any Error>
        let onProgress: (@Sendable (TransferProgress) -> Void)?
        var progress = TransferProgress()
        var body = Data()
    }

    private let exchanges = Mutex<[Int: Exchange]>([:])

    func run(_ task: URLSessionTask, onProgress: (@Sendable (TransferProgress) -> Void)?) async throws -> Reply {
        try await withTaskCancellationHandler {
            try await withCheckedThrowingContinuation { continuation in
                exchanges.withLock {
                    $0[task.taskIdentifier] = Exchange(continuation: continuation, onProgress: onProgress)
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
        advance(dataTask) { exchange in
            exchange.body.append(data)
            exchange.progress.received += data.count
            exchange.progress.totalToReceive = expected < 0 ? nil : Int(expected)
        }
    }

    func urlSession(
        _ session: URLSession, task: URLSessionTask, didSendBodyData bytesSent: Int64, totalBytesSent: Int64,
        totalBytesExpectedToSend: Int64
    ) {
        advance(task) { exchange in
            exchange.progress.sent = Int(totalBytesSent)
            exchange.progress.totalToSend = totalBytesExpectedToSend < 0 ? nil : Int(totalBytesExpectedToSend)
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

    private func advance(_ task: URLSessionTask, _ change: (inout Exchange) -> Void) {
        let update = exchanges.withLock { exchanges in
            guard var exchange = exchanges.removeValue(forKey: task.taskIdentifier) else { return Exchange?.none }
            change(&exchange)
            exchanges[task.taskIdentifier] = exchange
            return exchange
        }
        if let update { update.onProgress?(update.progress) }
    }

    private func finish(_ task: URLSessionTask, error: (any Error)?) {
        guard let exchange = exchanges.withLock({ $0.removeValue(forKey: task.taskIdentifier) }) else { return }
        if error == nil, let head = task.response as? HTTPURLResponse {
            exchange.continuation.resume(returning: (head, exchange.body))
        } else {
            exchange.continuation.resume(throwing: error ?? URLError(.badServerResponse))
        }
    }
}
