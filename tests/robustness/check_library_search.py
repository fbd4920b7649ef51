"""Where cuBLASLt is loaded from. SERRATE_LIBRARY is the library over the mock of CUDA, and each cuBLASLt is empty."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

MAJOR = os.environ["SERRATE_CUDA_VERSION"].partition(".")[0]
NAME = f"libcublasLt.so.{MAJOR}"
PIP = f"packages/nvidia/{'cublas' if MAJOR == '12' else f'cu{MAJOR}'}/lib/{NAME}"
NOBODY = 65534
# Loads the library, runs a shell command, makes a call that needs cuBLASLt, and prints the one that was loaded.
PROGRAM = """
import ctypes, os, re, struct, sys
dlopen = ctypes.CDLL(None).dlopen  # ctypes would bind every symbol, and the mock leaves some out.
dlopen.restype = ctypes.c_void_p
library, context = ctypes.CDLL("", handle=dlopen(sys.argv[1].encode(), os.RTLD_LAZY)), ctypes.c_void_p()
assert os.system(sys.argv[2]) == 0
assert library.serrate_context_create(None, ctypes.byref(context)) == 0
library.serrate_tune(context, struct.pack("4q6id", 64, 8, 8, 8, 1, 0, 0, 0, 0, 0, 0), None)
print(*set(re.findall(r"/.*libcublasLt.*", open("/proc/self/maps").read())))
"""
needs_root = unittest.skipUnless(os.geteuid() == 0, "only root can give a file to another user")


class Search(unittest.TestCase):
    def setUp(self):
        os.umask(0o022)
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.trusted = self.root / "trusted" / NAME
        self.trusted.parent.mkdir()
        subprocess.run([os.environ["CC"], "-shared", "-xc", "/dev/null", "-o", self.trusted], check=True)
        (self.root / "packages/serrate").mkdir(parents=True)
        (self.root / "packages/serrate/libserrate.so.1").symlink_to(os.environ["SERRATE_LIBRARY"])

    def plant(self, path):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(self.trusted, self.root / path))

    def loaded(self, after_loading="true", search=(), library=None):
        """The search path ends with a trusted folder, so that this machine's cuBLASLt is never reached."""
        library = library or self.root / "packages/serrate/libserrate.so.1"
        environment = {name: value for name, value in os.environ.items() if name != "SERRATE_CUBLASLT"}
        inherited = filter(None, [os.environ.get("LD_LIBRARY_PATH")])
        environment["LD_LIBRARY_PATH"] = ":".join(map(str, [*search, self.trusted.parent, *inherited]))
        command = [sys.executable, "-c", PROGRAM, library, after_loading]
        return Path(subprocess.check_output(command, cwd=self.root, env=environment, text=True).strip())

    def test_pips_layout_is_found(self):
        planted = self.plant(PIP)
        self.assertEqual(self.loaded(), planted)
        self.assertEqual(self.loaded(library="packages/serrate/libserrate.so.1"), planted)

    def test_pips_layout_is_found_under_a_umask_for_groups(self):
        planted = self.plant(PIP)
        subprocess.run(["chmod", "-R", "g+w", self.root / "packages"], check=True)
        self.assertEqual(self.loaded(), planted)

    def test_no_step_to_pips_folder_may_be_open_to_others(self):
        planted = self.plant(PIP)
        steps = [planted, *planted.parents[:4]]
        for step, bits in [(step, bits) for step in steps for bits in (0o002, 0o1002)] + [(steps[3], 0o020)]:
            with self.subTest(step=step, bits=oct(bits)):
                mode = step.stat().st_mode
                step.chmod(mode | bits)
                loaded = self.loaded()
                step.chmod(mode)
                self.assertEqual(loaded, self.trusted)

    @needs_root
    def test_pips_folder_may_belong_to_another_user_only_if_serrate_does(self):
        planted = self.plant(PIP)
        os.chown(self.root / "packages/nvidia", NOBODY, NOBODY)
        self.assertEqual(self.loaded(), self.trusted)
        self.assertEqual(self.loaded(f"chown {NOBODY} packages/serrate"), self.trusted)
        self.assertEqual(self.loaded(), planted)

    def test_nothing_is_loaded_from_beside_a_jars_deleted_folder(self):
        self.plant(PIP)
        (self.root / "packages").chmod(0o1777)
        self.assertEqual(self.loaded("rm -r packages/serrate && mkdir packages/serrate"), self.trusted)

    def test_the_search_path_is_followed(self):
        planted = self.plant(f"chosen/{NAME}")
        self.assertEqual(self.loaded(search=[self.root / "missing", planted.parent]), planted)

    def test_empty_relative_and_shared_entries_of_the_search_path_are_passed_over(self):
        for path in (NAME, f"relative/{NAME}", f"sticky/{NAME}", f"open/own/{NAME}"):
            self.plant(path)
        (self.root / "sticky").chmod(0o1777)
        (self.root / "open").chmod(0o777)
        (self.root / "link").symlink_to("open/own")
        for entry in ("", ".", "relative", *(self.root / name for name in ("sticky", "open/own", "link"))):
            with self.subTest(entry=entry):
                self.assertEqual(self.loaded(search=[entry]), self.trusted)

    @needs_root
    def test_a_folder_within_a_shared_one_must_be_ours(self):
        planted = self.plant(f"sticky/chosen/{NAME}")
        (self.root / "sticky").chmod(0o1777)
        self.assertEqual(self.loaded(search=[planted.parent]), planted)
        os.chown(planted.parent, NOBODY, NOBODY)
        self.assertEqual(self.loaded(search=[planted.parent]), self.trusted)

    @unittest.skipUnless("SERRATE_COMMAND" in os.environ, "the command is not built")
    def test_the_command_takes_no_library_from_the_working_folder(self):
        (self.root / "libstdc++.so.6").write_text("no library")
        subprocess.run([os.environ["SERRATE_COMMAND"], "--version"], cwd=self.root, env={}, check=True)


if __name__ == "__main__":
    unittest.main()
