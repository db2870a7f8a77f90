import Glibc

/// Lists a folder a part at a time. It blocks and is not thread-safe.
package final class FolderReader {
    private let path: String
    private let stream: OpaquePointer

    package init(_ path: String) throws(SystemError) {
        guard let stream = opendir(path) else { throw SystemError("list \(path)") }
        self.path = path
        self.stream = stream
    }

    deinit { closedir(stream) }

    /// The next names, in no order. There are fewer than `limit` only at the end.
    package func next(upTo limit: Int) throws(SystemError) -> [String] {
        var names: [String] = []
        // A `dirent` is allocated only up to the end of its name, so copying the whole struct could overrun it.
        let nameOffset = MemoryLayout<dirent>.offset(of: \.d_name) ?? 0
        errno = 0
        while names.count < limit, let entry = readdir(stream) {
            let name = String(cString: (UnsafeRawPointer(entry) + nameOffset).assumingMemoryBound(to: CChar.self))
            if name != "." && name != ".." { names.append(name) }
            errno = 0
        }
        guard errno == 0 else { throw SystemError("list \(path)") }
        return names
    }
}
