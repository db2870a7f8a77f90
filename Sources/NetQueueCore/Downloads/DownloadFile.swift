import FoundationEssentials
import NetQueueSystem

/// The file that a ``ResumingDownload`` is saved to. It gets its real name only when it is whole and on disk.
///
/// A body that could be continued goes to a `PartialFile`, where a later download of the same thing finds it. Any
/// other goes to a `ReplacementFile`, which leaves nothing behind.
package actor DownloadFile {
    /// What a partial file holds. It names no URL, since one may hold a secret.
    private struct Note {
        var request: Digest
        var version: ResumePoint
        var place: Digest
        var bootID = SystemTime().bootID
        /// After a power cut, only this much of the file can be trusted.
        var syncedLength = 0
    }

    private static let syncInterval = Duration.seconds(5)

    /// A dedicated thread, because the fsync of a large file would block the thread that all file bodies share.
    private let executor: BlockingExecutor
    private let path: String
    private let request: Digest
    private var replacement: ReplacementFile?
    private var partial: (file: PartialFile, note: Note)?
    private var length = 0
    private var syncedAt = ContinuousClock.now

    package nonisolated var unownedExecutor: UnownedSerialExecutor { executor.asUnownedSerialExecutor() }

    /// `url` and the `Accept` lines of `headers` tell whether an earlier download was of the same thing.
    package init(path: String, url: String, headers: Headers) throws {
        executor = try BlockingExecutor(name: "netqueue-save")
        self.path = path
        var writer = RecordWriter(version: 1)
        writer.write(url)
        writer.write(Headers(headers.filter { $0.name.hasPrefix("Accept") }))
        request = Digest(of: writer.data)
    }

    /// Whether the path is a pipe or a device, so that what is written cannot be taken back.
    package var isDirect: Bool { ReplacementFile.replaceablePath(path) == nil }

    /// Whether saving would replace an existing file.
    package var wouldReplace: Bool { ReplacementFile.replaceablePath(path).map(Files.exists) ?? false }

    /// Throws if the path cannot be written. Returns what an earlier download of the same thing has left.
    package func open() throws -> ResumingDownload.Position? {
        replacement = try ReplacementFile(for: path)
        guard let file = PartialFile(for: path, creating: false) else { return nil }
        guard let note = file.note.flatMap({ try? Self.note(in: $0) }), note.request == request else {
            try file.remove()
            return nil
        }
        let trusted = note.bootID == SystemTime().bootID ? .max : note.syncedLength
        // The last byte is always asked for, since a range that starts at the end is an error.
        length = max(0, min(try file.file.size(), trusted, (note.version.total ?? .max) - 1))
        try file.file.truncate(to: length)
        partial = (file, note)
        return length > 0 ? ResumingDownload.Position(version: note.version, place: note.place, offset: length) : nil
    }

    /// Writes an answer's body, commits the file and returns its length. `progress` gets the bytes so far and in all.
    package static func save(
        _ answer: ResumingDownload.Answer, to file: DownloadFile, isolation: isolated (any Actor)? = #isolation,
        progress: (_ done: Int, _ total: Int?) -> Void
    ) async throws -> Int {
        if answer.offset == 0 { try await file.startAgain(as: answer.version, at: answer.response.place) }
        let total = answer.response.body.length.map { $0 + answer.offset }
        var done = answer.offset
        do {
            for try await chunk in answer.response.body {
                try Task.checkCancellation()
                try await file.append(chunk)
                done += chunk.count
                progress(done, total)
            }
        } catch {
            await file.keepOrRemove(after: error)
            throw error
        }
        try await file.commit()
        return done
    }

    /// Releases the files. A partial one stays for a later download.
    package func close() {
        partial = nil
        replacement = nil
    }

    private func startAgain(as version: ResumePoint?, at place: Digest) throws {
        if let old = partial.take()?.file {
            try old.remove()
            // Otherwise a power cut could leave the old note beside the new bytes. Some file systems cannot do this.
            try? Files.syncFolder(Files.folder(of: old.file.path))
        } else if length > 0 {
            replacement = try ReplacementFile(for: path)
        }
        length = 0
        guard let version, let file = PartialFile(for: path, creating: true) else { return }
        partial = (file, Note(request: request, version: version, place: place))
        try writeNote()
    }

    private func append(_ data: Data) throws {
        try (partial?.file.file ?? replacement?.file)?.write(data)
        length += data.count
        if partial != nil, .now > syncedAt + Self.syncInterval { try sync() }
    }

    /// A file that could not be written is removed, since the disk may be full. Errors are ignored in favour of `error`.
    private func keepOrRemove(after error: any Error) {
        if length == 0 || error is SystemError { try? partial.take()?.file.remove() } else { try? sync() }
    }

    private func commit() throws {
        if let partial { try partial.file.commit() } else { try replacement?.commit() }
        close()
    }

    private func sync() throws {
        try partial?.file.file.sync()
        partial?.note.syncedLength = length
        partial?.note.bootID = SystemTime().bootID
        try writeNote()
        syncedAt = .now
    }

    private func writeNote() throws {
        guard let (file, note) = partial else { return }
        var writer = RecordWriter(version: 1)
        writer.write(note.request)
        note.version.write(to: &writer)
        writer.write(note.place)
        writer.write(note.bootID)
        writer.write(note.syncedLength)
        try file.write(note: writer.checkedData)
    }

    private static func note(in data: Data) throws -> Note {
        var reader = try RecordReader(checked: data, version: 1)
        return try Note(
            request: reader.digest(), version: ResumePoint(from: &reader), place: reader.digest(),
            bootID: reader.string(),
            syncedLength: reader.int())
    }
}
