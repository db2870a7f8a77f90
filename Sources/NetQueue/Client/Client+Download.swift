import NetQueueSystem

extension Client {
    /// Writes a response's body to a file as it arrives, and returns the response with the number of bytes.
    ///
    /// The file appears, or replaces the old one, only once it is whole and on disk. It keeps the old one's mode, and
    /// a symbolic link is followed. The endpoint's parser and ``Validate`` parts are not run, since they need the body
    /// in memory.
    ///
    /// A GET that breaks off is resumed, until three tries in a row have made no lasting progress. The bytes so far
    /// then stay in a hidden file beside `path`, and a later download of the same URL carries on from them.
    ///
    /// A request with its own `Range` is not resumed, and its part is saved only if there is no file to replace.
    @discardableResult
    public func download(
        _ endpoint: some Endpoint, to path: String, progress: (@Sendable (TransferProgress) -> Void)? = nil
    ) async throws -> Response<Int> {
        let prepared = try PreparedRequest(endpoint, over: settings)
        let progress = progress.map(prepared.settings.onCallbackQueue)
        let request = try await prepared.raw()
        return try await tracedWithinDeadline(request, settings: prepared.settings) { settings in
            let file = try DownloadFile(path: path, url: request.url.description, headers: request.headers)
            let download = FileDownload(request: request, settings: settings, file: file, progress: progress)
            do {
                return try await download.run()
            } catch {
                await file.close()
                throw error
            }
        }
    }
}

/// One call of ``Client/download(_:to:progress:)``.
private struct FileDownload {
    let request: RawRequest
    let settings: RequestSettings
    let file: DownloadFile
    let progress: (@Sendable (TransferProgress) -> Void)?

    func run() async throws -> Response<Int> {
        let position = try await file.openForApp()
        let executor = settings.pipeline.makeExecutor(streaming: true)
        guard request.method == .get, request.body.length == 0, !request.headers.contains("Range") else {
            return try await save(ResumingDownload.Answer(executor.send(request)))
        }

        let isDirect = await file.isDirect
        let download = ResumingDownload(
            time: settings.pipeline.clock, isInterruption: { ($0 as? RequestError)?.isOutOfReach == true },
            canStartAgain: { $0 == 0 || !isDirect },
            send: { [request] added in
                var request = request
                for header in added { request.headers[header.name] = header.value }
                return try await executor.send(request)
            })
        return try await ResumingDownload.run(download, from: position, consume: save)
    }

    private func save(_ answer: ResumingDownload.Answer) async throws -> Response<Int> {
        var response = answer.response
        guard settings.checks.expects(response.status) else {
            let whole = try await response.collect(upTo: settings.pipeline.bodyLimit, answering: request)
            throw settings.checks.refusal(of: whole, coding: settings.coding)
        }
        response.body = .empty
        if response.isPart, await file.wouldReplace {
            var error = RequestError(
                .unexpectedResponse, "the answer is only a part, and may not replace the file; give a new path",
                mayHaveBeenSent: true)
            error.response = response
            throw error
        }
        let url = response.redirectedTo ?? request.url
        // A 304 means that the file is current.
        if response.status == 304 {
            await file.close()
            return Response(value: 0, url: url, raw: response)
        }
        let length = try await DownloadFile.save(answer, to: file) { done, total in
            var transferred = TransferProgress()
            transferred.received = done
            transferred.totalToReceive = total
            progress?(transferred)
        }
        return Response(value: length, url: url, raw: response)
    }
}

extension DownloadFile {
    /// As ``open()``, with the error that an app expects.
    func openForApp() throws -> ResumingDownload.Position? {
        do {
            return try open()
        } catch let error as SystemError {
            throw RequestError(.local, error.description)
        }
    }
}
