import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// A folder as one release of the library left it, which every later release must open.
package struct Fixture: Sendable, CustomStringConvertible {
    /// Set by `make fixtures`, which runs the tests that record.
    package static let isRecording = ChildTest.variable("NETQUEUE_RECORD_FIXTURES") != nil
    private static let root = Files.folder(of: Files.folder(of: #filePath)) + "/Fixtures"

    private let name: String
    private let release: String

    /// The fixture of this release.
    package init(_ name: String) { self.init(name, release: netqueueVersion) }

    private init(_ name: String, release: String) {
        self.name = name
        self.release = release
    }

    /// The fixture of each release that has been recorded.
    package static func all(named name: String) throws -> [Fixture] {
        let releases = Set(try Files.names(in: root).filter { $0.first?.isNumber == true } + ["0.1.0"])
        return releases.sorted().map { Fixture(name, release: $0) }
    }

    package var description: String { "\(release)/\(name).tar.gz" }

    package func record(_ folder: TemporaryFolder) async throws {
        try Files.createFolder("\(Self.root)/\(release)")
        let omitted = ["--exclude=reserve", "--exclude=*lock", "--owner=0", "--group=0", "--numeric-owner"]
        try await tar(["--create", "--sort=name"] + omitted + ["--directory", folder.path, "."])
    }

    package func restore(into folder: TemporaryFolder) async throws {
        try await tar(["--extract", "--no-same-owner", "--touch", "--directory", folder.path])
    }

    private func tar(_ arguments: [String]) async throws {
        let (status, log) = try await Program.run(
            ["tar", "--gzip", "--file", "\(Self.root)/\(self)"] + arguments,
            environment: ["PATH": ChildTest.variable("PATH") ?? "/usr/bin"])
        guard status == 0 else { throw ChildTest.Failure(description: "tar failed on \(self): \(log)") }
    }
}
