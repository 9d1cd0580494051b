"""For launchers: `accelerate launch -m robust_vqa_cli caption ...`."""

from robust_vqa_cli.main import main

if __name__ == "__main__":
    main()
