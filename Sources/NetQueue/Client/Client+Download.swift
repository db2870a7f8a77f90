import FoundationEssentials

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
        let request = try await prepared.raw()
        return try await traced(request, settings: prepared.settings) { settings in
            let draft = try await DraftFile(for: path)
            do {
                var response = try await settings.pipeline.makeExecutor(streaming: true).send(request)
                guard settings.checks.expects(response.status) else {
                    let whole = try await response.collect(upTo: settings.pipeline.bodyLimit, answering: request)
                    throw settings.checks.refusal(of: whole, coding: settings.coding)
                }
                var done = TransferProgress()
                done.totalToReceive = response.body.length
                for try await chunk in response.body {
                    try Task.checkCancellation()
                    try await draft.append(chunk)
                    done.received += chunk.count
                    progress?(done)
                }
                try await draft.commit()
                response.body = .empty
                return Response(value: done.received, url: response.redirectedTo ?? request.url, raw: response)
            } catch {
                await draft.discard()
                throw error
            }
        }
    }
}
