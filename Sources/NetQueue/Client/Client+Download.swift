import FoundationEssentials
import NetQueueSystem

extension Client {
    /// Writes a response's body to a file as it arrives, and returns the response with the number of bytes.
    ///
    /// The file appears, or replaces the old one, only once it is whole and on disk. It keeps the old one's mode, and
    /// a symbolic link is followed. The endpoint's parser and ``Validate`` parts are not run, since they need the body
    /// in memory.
    @discardableResult
    public func download(
        _ endpoint: some Endpoint, to path: String, progress: (@Sendable (TransferProgress) -> Void)? = nil
    ) async throws -> Response<Int> {
        let prepared = try PreparedRequest(endpoint, over: settings)
        let progress = progress.map(prepared.settings.onCallbackQueue)
        let request = try await prepared.raw()
        return try await tracedWithinDeadline(request, settings: prepared.settings) { settings in
            let file = try await DownloadFile(for: path)
            do {
                var response = try await settings.pipeline.makeExecutor(streaming: true).send(request)
                guard settings.checks.expects(response.status) else {
                    let whole = try await response.collect(upTo: settings.pipeline.bodyLimit, answering: request)
                    throw settings.checks.refusal(of: whole, coding: settings.coding)
                }
                var transferred = TransferProgress()
                transferred.totalToReceive = response.body.length
                for try await chunk in response.body {
                    try Task.checkCancellation()
                    try await file.append(chunk)
                    transferred.received += chunk.count
                    progress?(transferred)
                }
                try await file.commit()
                response.body = .empty
                return Response(value: transferred.received, url: response.redirectedTo ?? request.url, raw: response)
            } catch {
                await file.discard()
                throw error
            }
        }
    }
}

/// Wraps the blocking `ReplacementFile` for a download. The file gets its real name only at `commit`.
actor DownloadFile {
    /// A dedicated thread, because the fsync of a large file would block the thread that all file bodies share.
    private let executor: BlockingExecutor
    private var replacement: ReplacementFile?

    nonisolated var unownedExecutor: UnownedSerialExecutor { executor.asUnownedSerialExecutor() }

    init(for destination: String) async throws {
        executor = try BlockingExecutor(name: "netqueue-save")
        do {
            replacement = try await executor.run { try ReplacementFile(for: destination) }
        } catch let error as SystemError {
            throw RequestError(.local, error.description)
        }
    }

    func append(_ data: Data) throws { try replacement?.file.write(data) }

    func commit() throws { try replacement.take()?.commit() }

    func discard() { replacement = nil }
}
