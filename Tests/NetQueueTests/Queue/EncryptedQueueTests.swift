import FoundationEssentials
import NetQueue
import NetQueueSystem
import NetQueueTesting
import TestSupport
import Testing

@Suite struct EncryptedQueueTests {
    let folder: TemporaryFolder
    let transport = FakeTransport(text: teaJSON)

    init() throws { folder = try TemporaryFolder() }

    private func isReadable(_ text: String) throws -> Bool {
        try FileManager.default.subpathsOfDirectory(atPath: folder.path).filter { $0 != "reserve" }.contains { name in
            try !Files.exists(folder[name] + "/.") && Files.read(folder[name])?.range(of: Data(text.utf8)) != nil
        }
    }

    @Test(arguments: [false, true]) func aBacklogOutlastsEachChangeOfKey(inFiles: Bool) async throws {
        let store: RequestQueue.Store = inFiles ? .files(path: folder.path) : .sqlite(path: folder.path)
        let (old, new) = (EncryptedStorage.makeKey(), EncryptedStorage.makeKey())
        let client = try transport.client()
        var edits: [RenameTodo] = []
        func addEdit(to store: RequestQueue.Store) async throws {
            let queue = try await RequestQueue.embedded(store: store, clients: [client])
            #expect(try await queue.pending(RenameTodo.self, using: client).map(\.endpoint) == edits)
            let edit = RenameTodo(id: edits.count, title: "Confidential")
            edits.append(edit)
            try await queue.enqueue(edit, using: client)
            try await queue.close()
        }
        func refusal(of store: RequestQueue.Store) async -> String {
            await #expect(throws: RequestError.self) { try await RequestQueue.embedded(store: store) }?.message ?? ""
        }

        transport.goOffline()
        try await addEdit(to: store)
        #expect(try isReadable("Confidential"))
        try await addEdit(to: store.encrypted(key: old))
        #expect(try !isReadable("Confidential") && !isReadable("/api/todos"))
        #expect(await refusal(of: store).contains("needs its encryption key"))
        #expect(await refusal(of: store.encrypted(key: new)).contains("wrong key"))
        #expect(await refusal(of: store.encrypted(key: Data("password".utf8))).contains("32 bytes"))
        try await addEdit(to: store.encrypted(key: new, replacing: [old]))
        #expect(await refusal(of: store.decrypted(key: old)).contains("wrong key"))
        try await addEdit(to: store.decrypted(key: new))

        transport.answer { _ in RawResponse(status: 200, text: teaJSON) }
        let queue = try await RequestQueue.embedded(store: store, clients: [client])
        #expect(try await queue.drain(timeout: .seconds(60)))
        #expect(transport.targets.suffix(4) == (0..<4).map { "/api/todos/\($0)" })
        try await queue.close()
    }
}
